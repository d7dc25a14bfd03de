/* Types are decided by all rows, yet most tables are read only once: the first rows give a plan,
 * and the pass that stores the table under it surveys it too. Only if that survey gives another
 * plan is there a second pass. */
#include "data/csv/convert.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "data/csv/infer.h"
#include "data/csv/names.h"
#include "data/csv/words.h"

enum {
    SAMPLE_ROWS = 1000,
    CATEGORIES_MAX = 256, /* among more words than this, some always look alike */
    FLOAT_WHOLE_MAX = 1 << 24,
};

struct converter {
    const struct conversion *conversion;
    size_t files, columns;
    enum cell_type *types; /* as requested */
    struct plan plan;
    struct pass pass;
};

static bool run_pass(struct converter *converter, bool stores, size_t row_limit,
                     struct error *error) {
    const struct conversion *conversion = converter->conversion;
    struct pass *pass = &converter->pass;
    pass_done(pass);
    *pass =
        (struct pass){.plan = stores ? &converter->plan : NULL,
                      .origin = &conversion->origin,
                      .missing = json_array_size(conversion->missing) ? conversion->missing : NULL,
                      .stop = conversion->request->stop,
                      .row_limit = row_limit ? row_limit : SIZE_MAX,
                      .notes = json_array()};
    return survey_init(&pass->survey, conversion->settings, converter->files, converter->columns,
                       error) &&
           (!stores || pass_start_storing(pass, conversion->cache, error)) &&
           conversion->feed(conversion->context, pass, converter->types, error);
}

/* The way for a column's cells that their own file leaves open. */
static enum way open_way(const struct converter *converter, size_t column,
                         enum convention convention) {
    const struct survey *survey = &converter->pass.survey;
    enum way way = survey_way(survey, convention);
    return way ? way
               : stored_assume(converter->conversion->request->style, convention,
                               survey->columns[column].needs_way[convention]);
}

/* Returns whether any cell would now be read in another way. */
static bool plan_ways(struct converter *converter, size_t column) {
    enum cell_type type = converter->plan.columns[column].type;
    enum convention convention = convention_of(type);
    bool changed = false;
    for (size_t file = 0; file < converter->files; file++) {
        size_t at = file * converter->columns + column;
        struct choice choice = converter->pass.survey.choices[at][convention];
        bool second =
            (choice.way ? choice.way : open_way(converter, column, convention)) == WAY_SECOND;
        changed |= choice.matters && second != converter->plan.second_way[at];
        converter->plan.second_way[at] = second;
    }
    return changed && (type == CELL_NUMBER || type == CELL_DATE);
}

/* Makes the plan that the last pass calls for, and returns whether it is a new one. */
static bool make_plan(struct converter *converter) {
    struct plan *plan = &converter->plan;
    bool changed = false;
    plan->row_bytes = 0;
    for (size_t i = 0; i < converter->columns; i++) {
        const struct evidence *evidence = &converter->pass.survey.columns[i];
        bool declared = converter->types[i] != CELL_INFERRED;
        enum cell_type type = declared ? converter->types[i] : infer_type(evidence, NULL).type;
        bool large = evidence->greatest > FLOAT_WHOLE_MAX || evidence->least < -FLOAT_WHOLE_MAX;
        bool wide = type == CELL_DATE || (type == CELL_NUMBER && large);
        changed |= type != plan->columns[i].type || wide != plan->columns[i].wide;
        plan->columns[i] =
            (struct column_plan){json_string_value(json_array_get(converter->conversion->names, i)),
                                 type, declared, wide, plan->row_bytes};
        plan->row_bytes += type == CELL_IGNORED ? 0 : wide ? sizeof(double) : sizeof(float);
        changed |= plan_ways(converter, i);
    }
    return changed;
}

static bool check_column(const struct converter *converter, size_t index, struct error *error) {
    const struct origin *origin = &converter->conversion->origin;
    const struct column_plan *column = &converter->plan.columns[index];
    const struct evidence *evidence = &converter->pass.survey.columns[index];
    if (column->type != CELL_NUMBER && column->type != CELL_DATE)
        return true;
    struct inference inference = infer_type(evidence, NULL);
    if (inference.stray && !column->declared) {
        origin_set_error(origin, inference.stray->place, column->name, error,
                         "\"%s\" is not %s, though %zu of the column's %zu values are",
                         inference.stray->text, cell_type_noun(column->type),
                         inference.fitting_count, inference.fitting_count + inference.stray_count);
        origin_blame_cell(origin, column->name, error);
        return false;
    }
    enum convention convention = convention_of(column->type);
    return survey_check_ways(evidence, convention, open_way(converter, index, convention), origin,
                             column->name, error);
}

static bool check_columns(const struct converter *converter, struct error *error) {
    if (converter->pass.rows == 0)
        return fail(error, ERROR_BAD_DATA, "%s has a header and no rows",
                    origin_file(&converter->conversion->origin, 0));
    for (size_t i = 0; i < converter->columns; i++)
        if (!check_column(converter, i, error))
            return false;
    return true;
}

static struct stored_column describe_column(const struct converter *converter, size_t index) {
    const struct pass *pass = &converter->pass;
    const struct column_plan *plan = &converter->plan.columns[index];
    const struct evidence *evidence = &pass->survey.columns[index];
    const struct census *overflows = &evidence->kinds[KIND_OVERFLOW];
    struct stored_column column = {.type = plan->type,
                                   .offset = plan->offset,
                                   .wide = plan->wide,
                                   .missing = evidence->kinds[KIND_MISSING].count,
                                   .words = words_count(pass->words, index),
                                   .is_void = name_is_made_up(plan->name) &&
                                              evidence->kinds[KIND_MISSING].count == pass->rows,
                                   .spellings = pass_spellings(pass, index),
                                   .notes = json_array(),
                                   .inference_notes = json_array()};
    struct inference inference = infer_type(evidence, column.inference_notes);
    column.is_inferred = !inference.stray && inference.type == plan->type;
    if (plan->type == CELL_TEXT)
        return column;

    column.missing += evidence->kinds[KIND_PLACEHOLDER].count + overflows->count;
    if (overflows->count)
        json_array_append_new(column.notes,
                              note_new(overflows->place,
                                       "\"%s\" is read as missing, as is every cell that is "
                                       "infinite or an error (%zu in all)",
                                       overflows->text, overflows->count));
    enum convention convention = convention_of(plan->type);
    if (evidence->open[convention].count && !survey_way(&pass->survey, convention)) {
        column.assumed_way = open_way(converter, index, convention);
        column.needs_way = evidence->needs_way[convention];
    }
    return column;
}

static bool finish(struct converter *converter, struct stored *stored, struct error *error) {
    const struct conversion *conversion = converter->conversion;
    struct pass *pass = &converter->pass;
    *stored = (struct stored){.rows = pass->rows,
                              .row_bytes = converter->plan.row_bytes,
                              .run_count = pass->run_count,
                              .fingerprint = pass->fingerprint,
                              .names = json_incref((json_t *)conversion->names),
                              .notes = json_incref(pass->notes),
                              .columns = memory_new(converter->columns, sizeof *stored->columns)};
    for (enum convention convention = 0; convention < CONVENTION_COUNT; convention++)
        stored->ways[convention] = survey_way(&pass->survey, convention);
    json_t *words = words_list(pass->words, CATEGORIES_MAX);
    for (size_t i = 0; i < converter->columns; i++) {
        stored->columns[i] = describe_column(converter, i);
        infer_note_twins(json_array_get(words, i), stored->columns[i].inference_notes);
    }
    json_decref(words);

    if (!cache_draft_write(pass->draft, pass->runs.bytes, pass->run_count * sizeof(struct line_run),
                           error) ||
        !words_write(pass->words, pass->draft, &stored->word_index_offset, error) ||
        (conversion->confirm && !conversion->confirm(conversion->context, error)))
        return false;
    char *label = stored_label(stored);
    bool ok = cache_draft_finish(pass->draft, conversion->key, label, &stored->entry, error);
    free(label);
    return ok;
}

static bool run_passes(struct converter *converter, struct error *error) {
    const struct conversion *conversion = converter->conversion;
    size_t limit = conversion->row_limit;
    if (!run_pass(converter, false, limit ? limit : SAMPLE_ROWS, error))
        return false;
    (void)make_plan(converter);
    for (int passes = 0; passes < 2; passes++) {
        if (!run_pass(converter, true, limit, error))
            return false;
        bool changed = make_plan(converter);
        if (!check_columns(converter, error))
            return false;
        if (!changed)
            return true;
    }
    return fail(error, ERROR_BAD_DATA, "%s changed while it was read",
                origin_file(&conversion->origin, 0));
}

bool convert(const struct conversion *conversion, struct stored *stored, struct error *error) {
    size_t files = size_max(json_array_size(conversion->origin.files), 1);
    size_t columns = json_array_size(conversion->names);
    struct converter converter = {
        conversion, files, columns, memory_new(columns, sizeof *converter.types),
        .plan = {memory_new(columns, sizeof(struct column_plan)), columns,
                 .second_way = calloc(files * columns + 1, sizeof(bool))}};
    bool ok = (converter.plan.second_way ||
               fail(error, ERROR_NO_MEMORY, "not enough memory for %zu files", files)) &&
              stored_match_request(conversion->names, conversion->request, &conversion->origin,
                                   converter.types, error) &&
              run_passes(&converter, error) && finish(&converter, stored, error);
    pass_done(&converter.pass);
    free(converter.plan.second_way);
    free(converter.plan.columns);
    free(converter.types);
    return ok;
}
