/* The set is planned as an evaluation of it would be. Where it is cross-validated, the examples are
 * given to the engine a fold at a time. */
#include "eval/held_out.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/random.h"
#include "base/stop.h"
#include "base/text.h"
#include "metrics/probabilities.h"

enum {
    SCORED_ROWS = 4096 /* at a time */
};

/* Opening */

static bool find_split(struct held_out *set, const char *split, struct error *error) {
    const struct data_spec *data = &set->stage->spec->data;
    for (size_t i = 0; !set->spec && i < data->eval_count; i++)
        if (!split || strcmp(data->evals[i].split.text, split) == 0)
            set->spec = &data->evals[i];
    if (set->spec)
        return true;
    error_set_key(error, "", "split", "the job evaluates on no \"%s\"", split);
    error_set_hint(error, "it has");
    for (size_t i = 0; i < data->eval_count; i++)
        text_append(error->hint, sizeof error->hint, "%s %s", i ? "," : "",
                    data->evals[i].split.text);
    return false;
}

static bool check_model(const struct held_out *set, struct error *error) {
    const struct loss *loss = set->loss;
    const bool is_plain = loss->labels == loss->outputs || loss_takes_class_ids(loss);
    return (is_plain && !loss->vocabulary) ||
           fail(error, ERROR_BAD_SPEC, "the model is neither a classifier nor a regressor: %s",
                loss->vocabulary ? "it predicts tokens or ranks items"
                                 : "its outputs are not predictions of its labels");
}

static bool list_examples(struct held_out *set, struct error *error) {
    const struct stage *stage = set->stage;
    const struct subset subset = set->spec->has_folds
                                     ? subset_of_rows(set->dataset, &stage->folds.all_held_out)
                                     : stage->evals[set->spec - stage->spec->data.evals];
    set->count = set->spec->has_folds ? subset.count : stage_examples_evaluated(stage, &subset);
    if (!arena_init(&set->index_memory, set->count * sizeof(size_t), "the examples", error))
        return false;
    set->indices = (size_t *)set->index_memory.base;
    subset_sample(set->indices, &subset, 0, set->count, false, 0);
    const uint64_t stream = random_stream(0, RANDOM_REPORT, 0);
    for (size_t i = set->count; i > 1; i--) {
        const size_t other = random_bits(stream, i) % i, index = set->indices[other];
        set->indices[other] = set->indices[i - 1];
        set->indices[i - 1] = index;
    }
    return true;
}

bool held_out_open(struct held_out *set, const struct run_setup *setup,
                   const struct checkpoint *checkpoint, const char *split, struct error *error) {
    *set = (struct held_out){.setup = *setup, .eval = {&set->setup}, .team = team_new(1)};
    set->setup.max_threads = 1;
    if (!checkpoint_eval_plan(&set->eval, checkpoint, error))
        return false;
    set->stage = set->eval.experiment->stages;
    set->loss = set->stage->engine->loss;
    if (set->stage->spec->data.eval_count == 0)
        return fail(error, ERROR_BAD_SPEC, "the job has no data to evaluate on");
    if (!check_model(set, error) || !find_split(set, split, error) ||
        !checkpoint_eval_load(&set->eval, checkpoint, error))
        return false;
    set->dataset = set->stage->evals[set->spec - set->stage->spec->data.evals].dataset;
    return list_examples(set, error);
}

void held_out_close(struct held_out *set) {
    arena_done(&set->index_memory);
    checkpoint_eval_done(&set->eval);
    team_free(set->team);
}

json_t *held_out_labels(const struct held_out *set) {
    const json_t *names = dataset_preprocessor(set->dataset)->labels.names;
    if (names && json_array_size(names) == probabilities_count(set->loss))
        return json_deep_copy(names);
    json_t *numbers = json_array();
    for (size_t i = 0; i < probabilities_count(set->loss); i++)
        json_array_append_new(numbers, json_size(i));
    return numbers;
}

/* Predicting */

static size_t place_predictions(struct predictions *predictions, const struct loss *loss) {
    struct arena_layout layout = {predictions->memory.base};
    predictions->outputs =
        arena_place(&layout, predictions->capacity, loss->outputs * sizeof(float));
    predictions->labels = arena_place(&layout, predictions->capacity, loss->labels * sizeof(float));
    predictions->losses = arena_place(&layout, predictions->capacity, sizeof(float));
    return layout.used_bytes;
}

bool predictions_init(struct predictions *predictions, const struct loss *loss, size_t capacity,
                      struct error *error) {
    *predictions = (struct predictions){capacity};
    if (!arena_init(&predictions->memory, place_predictions(predictions, loss), "the predictions",
                    error))
        return false;
    (void)place_predictions(predictions, loss);
    return true;
}

void predictions_done(struct predictions *predictions) {
    arena_done(&predictions->memory);
}

/* One call of held_out_predict. */
struct prediction_pass {
    struct held_out *set;
    struct predictions *predictions;
    size_t first;
    const size_t *indices;
    struct feed feed; /* has a row for each of those */
};

static void read_examples(void *context, size_t field, size_t first_row, size_t rows,
                          struct field_values out) {
    const struct prediction_pass *pass = context;
    dataset_read(pass->set->dataset, field, pass->indices + first_row, rows, NULL, out);
}

static bool predict_rows(const struct prediction_pass *pass, const size_t *rows, size_t count,
                         size_t fold, struct error *error) {
    const struct held_out *set = pass->set;
    struct engine *engine = set->stage->engine;
    struct chosen_rows chosen = {&pass->feed, rows};
    struct feed feed = feed_of_rows(&chosen);
    feed.fold = fold;
    struct batch_result result;
    struct abandon_scope scope;
    abandon_scope_begin(&scope, &set->setup.control->stop);
    const bool ran = engine->type->forward(engine, &result, feed, count, set->team, error);
    if (!check_scope_end(&scope, error) || !ran || !check_stop(&set->setup.control->stop, error))
        return false;
    const size_t outputs = set->loss->outputs, labels = set->loss->labels;
    const struct predictions *into = pass->predictions;
    for (size_t i = 0; i < count; i++) {
        const size_t row = pass->first + rows[i];
        memcpy(into->outputs + row * outputs, result.outputs + i * outputs,
               outputs * sizeof(float));
        memcpy(into->labels + row * labels, result.labels + i * labels, labels * sizeof(float));
        into->losses[row] = result.losses[i];
    }
    return true;
}

/* As in struct feed. */
static size_t fold_of(const struct held_out *set, size_t index) {
    const size_t folds = set->stage->engine->folds;
    if (set->spec->has_folds)
        return set->stage->folds.of_example[index] + 1U;
    return set->takes_turns && folds ? index % folds + 1 : 0;
}

bool held_out_predict(struct held_out *set, struct predictions *predictions, size_t first,
                      const size_t *indices, size_t count, const struct feed *swapped,
                      struct error *error) {
    struct prediction_pass pass = {set, predictions, first, indices};
    pass.feed =
        swapped ? *swapped : (struct feed){dataset_fields(set->dataset), read_examples, &pass};
    const size_t most = set->stage->feeder.pass_rows;
    size_t *rows = memory_new(most, sizeof *rows);
    bool ok = true;
    for (size_t fold = 0; fold <= set->stage->engine->folds; fold++) {
        for (size_t next = 0; ok && next < count;) {
            size_t taken = 0;
            for (; next < count && taken < most; next++)
                if (fold_of(set, indices[next]) == fold)
                    rows[taken++] = next;
            ok = taken == 0 || predict_rows(&pass, rows, taken, fold, error);
        }
    }
    free(rows);
    return ok;
}

/* Scoring */

struct weighted_examples {
    const struct dataset *dataset;
    const size_t *indices;
};

static double weight_of(const void *context, size_t row) {
    const struct weighted_examples *examples = context;
    return dataset_scoring_weight(examples->dataset, examples->indices[row]);
}

json_t *held_out_score(struct held_out *set, const struct predictions *predictions,
                       const size_t *indices, size_t count) {
    struct tally *tally = &set->stage->evaluation;
    const bool reads_inputs = metric_list_reads_inputs(tally->metrics);
    const size_t most = reads_inputs ? 1 : SCORED_ROWS;
    float *inputs = reads_inputs ? memory_new(tally->input_count + 1, sizeof *inputs) : NULL;
    tally_clear(tally);
    for (size_t first = 0; first < count; first += most) {
        const struct weighted_examples examples = {set->dataset, indices + first};
        if (inputs)
            dataset_read_numbers(set->dataset, FIELD_INPUTS, examples.indices, 1, NULL, inputs);
        (void)tally_add(tally, &(struct batch_result){
                                   .rows = size_min(count - first, most),
                                   .inputs = inputs,
                                   .labels = predictions->labels + first * set->loss->labels,
                                   .outputs = predictions->outputs + first * set->loss->outputs,
                                   .losses = predictions->losses + first,
                                   .weights = {weight_of, &examples}});
    }
    free(inputs);
    return tally_values(tally);
}

void deciding_metric_read(struct deciding_metric *metric, const json_t *spec) {
    const json_t *best = json_object_get(json_object_get(spec, "trainer"), "best");
    const char *text = json_string_value(json_object_get(best, "metric"));
    const char *goal = json_string_value(json_object_get(best, "goal"));
    *metric = (struct deciding_metric){.name = "loss", .text = key_path("%s", text ? text : "")};
    char *slash = strchr(metric->text.text, '/');
    if (!slash || !goal || text_after(metric->text.text, "train/"))
        return;
    *slash = '\0';
    metric->split = metric->text.text;
    metric->name = slash + 1;
    metric->goal = strcmp(goal, "max") == 0 ? GOAL_MAX : GOAL_MIN;
}

double deciding_metric_gain(const struct deciding_metric *metric, const json_t *first,
                            const json_t *second) {
    const double rise = json_measure_value(json_object_get(first, metric->name)) -
                        json_measure_value(json_object_get(second, metric->name));
    return metric->goal == GOAL_MAX ? rise : 0 - rise;
}
