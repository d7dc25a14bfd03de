/* The examples go through in blocks of a size that the model alone decides. The team computes a
 * block's outputs, and then prints them in tiles while one thread reads the kept cells. */
#include "predict/scoring.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/meter.h"
#include "base/stop.h"
#include "base/warnings.h"
#include "predict/prediction_csv.h"
#include "predict/scored_file.h"
#include "spec/job_spec.h"
#include "spec/scoring_spec.h"
#include "train/exec_context.h"

#define FORMULAS "formulas"
#define NOT_FINITE "not_finite"

enum {
    TILE_ROWS = 128,
    READING_BYTES = 4 << 20, /* for the buffers of the files, as long as they are not measured */
};

static const double save_every_seconds = 2;

/* It starts zeroed but for `setup`. */
struct scoring {
    const struct run_setup *setup;
    json_t *json;
    struct scoring_spec spec;
    struct predictor *predictor;
    struct unlabelled *examples;
    struct prediction_csv csv;
    size_t rows, threads; /* the most in a block; in the team */
    size_t memory_bytes;

    struct scored_file file;
    struct arena memory;
    float *outputs;
    double *rooms;      /* for each thread, a double for each class */
    char *cells;        /* for each row of a block, the room of its prediction's cells */
    size_t *cell_sizes; /* of those */
    size_t *kept_ends;  /* of each row's kept cells in `kept` */
    struct buffer kept, lines;
};

/* Planning */

static size_t place_block(struct scoring *scoring) {
    const struct prediction_format *format = &scoring->csv.format;
    struct arena_layout layout = {scoring->memory.base};
    scoring->outputs = arena_place(&layout, scoring->rows, format->loss->outputs * sizeof(float));
    scoring->rooms =
        arena_place(&layout, scoring->threads, format->classes * sizeof(double) + CACHE_LINE);
    scoring->cells = arena_place(&layout, scoring->rows, scoring->csv.cells_bytes);
    scoring->cell_sizes = arena_place(&layout, scoring->rows, sizeof(size_t));
    scoring->kept_ends = arena_place(&layout, scoring->rows, sizeof(size_t));
    return layout.used_bytes;
}

static bool read_spec(struct scoring *scoring, struct error *error) {
    const struct run_setup *setup = scoring->setup;
    struct job_spec job;
    scoring->json = json_deep_copy(setup->spec);
    if (!job_spec_read(&job, scoring->json, error) ||
        !scoring_spec_read(&scoring->spec, scoring->json, error))
        return false;
    scoring->threads = size_min(job.threads ? job.threads : TEAM_MAX, setup->max_threads);
    return setup->from || fail_key(error, "", "mode", "\"predict\" is for jobs of the daemon");
}

static bool open_parts(struct scoring *scoring, bool peeks, struct error *error) {
    const struct run_setup *setup = scoring->setup;
    if (!read_spec(scoring, error) ||
        !(scoring->predictor = predictor_new_for_files(setup->from, scoring->threads, error)))
        return false;
    const struct unlabelled_setup source = {.preprocessor =
                                                predictor_preprocessor(scoring->predictor),
                                            .source = scoring->spec.source,
                                            .path = "data.predict",
                                            .keep = scoring->spec.keep_columns,
                                            .keep_path = "data.keep_columns",
                                            .opener = setup->opener,
                                            .stop = run_setup_stop(setup),
                                            .peeks = peeks};
    if (!(scoring->examples = unlabelled_open(&source, error)))
        return false;
    if (predictor_takes_tokens(scoring->predictor))
        return fail_key(error, "", "from", "the model answers at every position of an example");
    scoring->rows = predictor_batch_rows(scoring->predictor);
    if (!prediction_csv_init(&scoring->csv, scoring->predictor, scoring->spec.threshold,
                             scoring->examples->kept, error))
        return false;
    prediction_format_warn(&scoring->csv.format, scoring->predictor, scoring->examples->warnings);
    return true;
}

static bool admit(const struct run_setup *setup, struct run_need need, struct error *error) {
    return !setup->admission.admit ||
           setup->admission.admit(setup->admission.context, &need, error);
}

static bool admit_planning(void *context, size_t bytes, struct error *error) {
    return admit(((const struct scoring *)context)->setup, (struct run_need){bytes, bytes, true},
                 error);
}

static bool plan(struct scoring *scoring, bool peeks, struct error *error) {
    struct meter meter = {admit_planning, scoring, run_setup_stop(scoring->setup)};
    meter_start(&meter);
    const bool ok = open_parts(scoring, peeks, error);
    if (!meter_stop(&meter, error) || !ok)
        return false;
    const size_t measured = meter_counted_bytes(meter.peak_bytes);
    const size_t inputs = shape_size(predictor_input_shape(scoring->predictor));
    const size_t block_bytes = 2 * place_block(scoring) + scoring->rows * inputs * sizeof(float);
    scoring->memory_bytes = size_add(predictor_memory_bytes(scoring->predictor),
                                     measured + block_bytes + READING_BYTES +
                                         scoring->threads * scoring->examples->work_bytes);
    return admit(scoring->setup, (struct run_need){scoring->memory_bytes, measured}, error);
}

static void scoring_done(struct scoring *scoring) {
    buffer_done(&scoring->lines);
    buffer_done(&scoring->kept);
    arena_done(&scoring->memory);
    scored_file_close(&scoring->file);
    prediction_csv_done(&scoring->csv);
    unlabelled_close(scoring->examples);
    predictor_close(scoring->predictor);
    json_decref(scoring->json);
}

bool scoring_plan(const struct run_setup *setup, struct scoring_plan *result, struct error *error) {
    struct scoring scoring = {setup};
    const struct cell *cells;
    const bool ok = plan(&scoring, true, error) &&
                    scoring.examples->type->next_kept(scoring.examples, &cells, error);
    if (ok)
        *result = (struct scoring_plan){
            json_deep_copy(scoring.json),
            json_pack("{s:i, s:o, s:o, s:[], s:{}, s:o}", "total_steps", 0, "memory_bytes",
                      json_size(scoring.memory_bytes), "parameters",
                      json_size(predictor_parameters(scoring.predictor)), "layers", "data",
                      "warnings", json_deep_copy(scoring.examples->warnings)),
            scoring.memory_bytes};
    scoring_done(&scoring);
    return ok;
}

/* A block */

struct block_printing {
    struct scoring *scoring;
    const struct unlabelled_block *block;
    size_t count;
    bool ok; /* these two are the result of reading the kept cells */
    struct error *error;
};

static bool read_kept(struct scoring *scoring, size_t count, struct error *error) {
    struct unlabelled *examples = scoring->examples;
    scoring->kept.size = 0;
    for (size_t row = 0; row < count; row++) {
        const struct cell *cells;
        if (!examples->type->next_kept(examples, &cells, error))
            return false;
        for (size_t i = 0; i < json_array_size(examples->kept); i++) {
            if (csv_text_is_formula(cells[i]))
                findings_add(scoring->file.findings, FORMULAS, 1,
                             path_format("%.60s", cells[i].text).text);
            if (!csv_append_text(&scoring->kept, cells[i], error))
                return false;
        }
        scoring->kept_ends[row] = scoring->kept.size;
    }
    return true;
}

static void print_tile(void *context, size_t tile, size_t thread) {
    struct block_printing *printing = context;
    struct scoring *scoring = printing->scoring;
    if (tile == 0) {
        printing->ok = read_kept(scoring, printing->count, printing->error);
        return;
    }
    const struct prediction_csv *csv = &scoring->csv;
    const bool *is_unread = printing->block->is_unread;
    double *room = scoring->rooms + thread * (csv->format.classes + CACHE_LINE / sizeof(double));
    for (size_t row = (tile - 1) * TILE_ROWS; row < size_min(tile * TILE_ROWS, printing->count);
         row++) {
        const float *outputs = scoring->outputs + row * csv->format.loss->outputs;
        char *cells = scoring->cells + row * csv->cells_bytes;
        const char *end =
            prediction_csv_write(cells, csv, is_unread && is_unread[row] ? NULL : outputs, room);
        scoring->cell_sizes[row] = (size_t)(end - cells);
    }
}

static bool append_lines(struct scoring *scoring, size_t count, struct error *error) {
    struct buffer *lines = &scoring->lines;
    const size_t outputs = scoring->csv.format.loss->outputs;
    lines->size = 0;
    for (size_t row = 0, start = 0; row < count; start = scoring->kept_ends[row++]) {
        if (!buffer_append(lines, scoring->kept.bytes + start, scoring->kept_ends[row] - start,
                           error) ||
            !buffer_append(lines, scoring->cells + row * scoring->csv.cells_bytes,
                           scoring->cell_sizes[row], error))
            return false;
        if (!isfinite(scoring->outputs[row * outputs]))
            findings_add(scoring->file.findings, NOT_FINITE, 1,
                         path_format("%zu", scoring->file.rows + row + 1).text);
    }
    return scored_file_append(&scoring->file, (struct chunk){lines->bytes, lines->size}, count,
                              error);
}

static bool compute(struct scoring *scoring, const struct unlabelled_block *block, size_t count,
                    struct error *error) {
    struct abandon_scope scope;
    abandon_scope_begin(&scope, &scoring->setup->control->stop);
    predictor_run_examples(scoring->predictor, scoring->outputs, &block->encoded.feed, 0, count);
    return check_scope_end(&scope, error);
}

/* A block that fails leaves the findings as they were, since it will be read again. */
static bool score_block(struct scoring *scoring, struct team *team, struct error *error) {
    struct unlabelled *examples = scoring->examples;
    struct scored_file *file = &scoring->file;
    json_t *findings = json_copy(file->findings);
    struct unlabelled_block block = {0};
    struct block_printing printing = {
        scoring, &block, size_min(examples->count - file->rows, scoring->rows), .error = error};
    if (examples->type->read(examples, &block, file->rows, printing.count, file->findings, team,
                             error) &&
        compute(scoring, &block, printing.count, error))
        team_run(team, 1 + size_div_up(printing.count, TILE_ROWS), print_tile, &printing);
    const bool ok = printing.ok && append_lines(scoring, printing.count, error);
    json_decref(ok ? findings : file->findings);
    file->findings = ok ? file->findings : findings;
    unlabelled_block_done(&block);
    return ok;
}

/* The run */

/* Takes `fields`. */
static void send_event(const struct scoring *scoring, enum event_type type, json_t *fields) {
    const struct run_listener *listener = &scoring->setup->listener;
    if (listener->on_event)
        listener->on_event(listener->context,
                           &(struct event){type, scoring->file.rows, clock_unix(), fields});
    json_decref(fields);
}

static void send_warnings(const struct scoring *scoring, const json_t *warnings) {
    for (size_t i = 0; i < json_array_size(warnings); i++)
        send_event(scoring, EVENT_WARNING,
                   json_pack("{s:O}", "message", json_array_get(warnings, i)));
}

static bool skip_scored(struct scoring *scoring, struct error *error) {
    const struct cell *cells;
    for (size_t row = 0; row < scoring->file.rows; row++)
        if (!check_stop(&scoring->setup->control->stop, error) ||
            !scoring->examples->type->next_kept(scoring->examples, &cells, error))
            return false;
    return true;
}

static bool start(struct scoring *scoring, struct error *error) {
    const struct run_setup *setup = scoring->setup;
    const struct buffer *header = &scoring->csv.header;
    if (!predictor_load(scoring->predictor, setup->from, error) ||
        !arena_init(&scoring->memory, place_block(scoring), "a block of predictions", error) ||
        !buffer_reserve(&scoring->kept, 0, error) ||
        !scored_file_open(&scoring->file, setup->model_dir, setup->owner,
                          scoring->examples->fingerprint,
                          (struct chunk){header->bytes, header->size}, error))
        return false;
    (void)place_block(scoring);
    atomic_store(&setup->control->step, scoring->file.rows);
    send_event(scoring, EVENT_PREDICT_BEGIN,
               json_pack("{s:o}", "total_steps", json_size(scoring->examples->count)));
    if (scoring->file.rows == 0)
        send_warnings(scoring, scoring->examples->warnings);
    return listener_commit(&setup->listener, error) && skip_scored(scoring, error);
}

static bool score_all(struct scoring *scoring, struct error *error) {
    struct scored_file *file = &scoring->file;
    const struct exec_context exec = {predictor_team(scoring->predictor), scoring->threads,
                                      scoring->setup->control};
    for (double saved_at = clock_monotonic(); file->rows < scoring->examples->count;) {
        if (!exec_poll_control(&exec, error) || !score_block(scoring, exec.team, error)) {
            struct error unsaved; /* the rows since the last save are then scored again */
            if (error->code == ERROR_STOPPED)
                (void)scored_file_save(file, &unsaved);
            return false;
        }
        atomic_store(&exec.control->step, file->rows);
        if (clock_monotonic() - saved_at < save_every_seconds)
            continue;
        if (!scored_file_save(file, error))
            return false;
        saved_at = clock_monotonic();
    }
    return true;
}

static bool finish(struct scoring *scoring, struct error *error) {
    const json_t *findings = scoring->file.findings;
    json_t *warnings = json_array();
    const bool ok = scoring->examples->type->finish(scoring->examples, findings, warnings, error);
    const char *first;
    size_t count = findings_count(findings, FORMULAS, &first);
    if (count)
        warnings_add(warnings,
                     "%zu kept cells, such as \"%s\", are written after an apostrophe, so that a "
                     "spreadsheet does not run them as formulas",
                     count, first);
    if ((count = findings_count(findings, NOT_FINITE, &first)))
        warnings_add(warnings,
                     "the model gives no number for %zu rows, whose cells are empty; the "
                     "first is row %s",
                     count, first);
    send_warnings(scoring, warnings);
    json_decref(warnings);
    return ok && listener_commit(&scoring->setup->listener, error) &&
           scored_file_complete(&scoring->file, error);
}

bool scoring_run(const struct run_setup *setup, struct run_result *result, struct error *error) {
    struct scoring scoring = {setup};
    const size_t complete_rows =
        setup->from ? scored_file_complete_rows(setup->model_dir, setup->owner) : 0;
    if (complete_rows)
        atomic_store(&setup->control->step, complete_rows);
    const bool ok = complete_rows || (plan(&scoring, false, error) && start(&scoring, error) &&
                                      score_all(&scoring, error) && finish(&scoring, error));
    scoring_done(&scoring);
    if (ok)
        *result = (struct run_result){.post_eval = json_object()};
    return ok;
}
