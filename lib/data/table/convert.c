/* Types are decided by all rows, yet most tables are read only once: the first rows give a plan,
 * and the pass that stores the table under it surveys it too. Only if that survey gives another
 * plan is there a second pass. */
#include "data/table/convert.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "data/table/infer.h"
#include "data/table/names.h"
#include "data/table/remarks.h"
#include "data/table/words.h"

enum {
    SAMPLE_ROWS = 1000,
    CATEGORIES_MAX = 256, /* among more words than this, some always look alike */
    FLOAT_WHOLE_MAX = 1 << 24,
};

struct converter {
    const struct conversion *conversion;
    size_t files, columns;
    struct column_want *wants;
    struct column_style *trained; /* by column */
    struct plan plan;
    struct pass pass;
};

static bool run_pass(struct converter *converter, bool stores, size_t row_limit,
                     struct error *error) {
    const struct conversion *conversion = converter->conversion;
    struct pass *pass = &converter->pass;
    pass_done(pass);
    *pass = (struct pass){.plan = stores ? &converter->plan : NULL,
                          .origin = &conversion->origin,
                          .style = conversion->style,
                          .stop = conversion->request->stop,
                          .row_limit = row_limit ? row_limit : SIZE_MAX,
                          .notes = json_array()};
    const struct column_style *trained = conversion->style->version > 1 ? converter->trained : NULL;
    return survey_init(&pass->survey, conversion->settings, trained, converter->files,
                       converter->columns, error) &&
           (!stores || pass_start_storing(pass, conversion->cache, error)) &&
           conversion->feed(conversion->context, pass, converter->wants, error);
}

/* The way for a column's cells that their own file leaves open. */
static enum way open_way(const struct converter *converter, size_t column,
                         enum convention convention) {
    const struct survey *survey = &converter->pass.survey;
    enum way way = survey_way(survey, convention);
    way = way ? way : converter->trained[column].ways[convention];
    return way || survey->columns[column].needs_way[convention] ? way : WAY_FIRST;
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

static struct inference infer_as(const struct converter *converter, size_t column,
                                 enum cell_type wanted, json_t *notes) {
    return infer_type(&converter->pass.survey.columns[column], wanted,
                      converter->conversion->style->version, notes);
}

/* Whether floats would merge whole numbers, or leave few steps between the least and the greatest.
 */
static bool needs_wide(const struct converter *converter, size_t column) {
    const struct evidence *evidence = &converter->pass.survey.columns[column];
    double size = fmax(evidence->greatest, -evidence->least);
    double range = evidence->greatest - evidence->least;
    bool is_coarse = evidence->has_fractions && range > 0 && range < 0x1p-12 * size;
    return size > FLOAT_WHOLE_MAX || (is_coarse && converter->conversion->style->version > 1);
}

/* Makes the plan that the last pass calls for, and returns whether it is a new one. */
static bool make_plan(struct converter *converter) {
    struct plan *plan = &converter->plan;
    bool changed = false;
    plan->row_bytes = 0;
    for (size_t i = 0; i < converter->columns; i++) {
        const struct column_want *want = &converter->wants[i];
        bool declared = !is_inferred(want->type);
        enum cell_type type = declared ? want->type : infer_as(converter, i, want->type, NULL).type;
        bool wide =
            type == CELL_DATE || (type == CELL_NUMBER && (want->wide || needs_wide(converter, i)));
        changed |= type != plan->columns[i].type || wide != plan->columns[i].wide;
        plan->columns[i] =
            (struct column_plan){json_string_value(json_array_get(converter->conversion->names, i)),
                                 type,
                                 declared,
                                 wide,
                                 plan->row_bytes,
                                 converter->trained[i].offset_seconds};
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
    struct inference inference = infer_as(converter, index, converter->wants[index].type, NULL);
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
    const struct census *kinds = evidence->kinds;
    struct stored_column column = {.type = plan->type,
                                   .offset = plan->offset,
                                   .wide = plan->wide,
                                   .needs_wide = needs_wide(converter, index),
                                   .missing = kinds[KIND_MISSING].count,
                                   .words = words_count(pass->words, index),
                                   .is_void = name_is_made_up(plan->name) &&
                                              kinds[KIND_MISSING].count == pass->rows,
                                   .missing_words = remark_missing_words(evidence),
                                   .notes = json_array(),
                                   .inference_notes = json_array(),
                                   .training_notes = json_array()};
    if (plan->type != CELL_TEXT)
        column.missing +=
            kinds[KIND_PLACEHOLDER].count + kinds[KIND_OVERFLOW].count + evidence->missing_values;
    for (enum cell_type wanted = 0; wanted <= CELL_TARGET; wanted++) {
        struct inference inference = infer_as(converter, index, wanted, NULL);
        column.inferred_for |= (unsigned)(!inference.stray && inference.type == plan->type)
                               << wanted;
    }
    (void)infer_as(converter, index, converter->wants[index].type, column.inference_notes);
    remark_on_cells(evidence, plan->type, &converter->trained[index], column.notes);
    remark_on_training(evidence, plan->type, column.training_notes);
    return column;
}

/* What its cells do not show, or were not read by, stays as in the style that was given. */
static struct column_style column_style_of(const struct converter *converter, size_t index,
                                           const enum way *usual) {
    const struct evidence *evidence = &converter->pass.survey.columns[index];
    struct column_style style = converter->trained[index];
    for (enum convention convention = 0; convention < CONVENTION_COUNT; convention++) {
        unsigned ways = evidence->ways_used[convention];
        if (evidence->open[convention].count)
            ways |= open_way(converter, index, convention);
        enum way given = style.ways[convention];
        bool is_shown = survey_way(&converter->pass.survey, convention) != WAY_UNKNOWN;
        enum way found = ways ? sole_way(ways) : given && !is_shown ? given : usual[convention];
        style.ways[convention] = found ? found : given;
    }
    bool has_local = evidence->local_times.count > 0,
         has_offset = evidence->shifted_times.count + evidence->utc_times > 0;
    if (has_local ? style.zone == ZONE_OFFSET : !has_offset)
        return style;
    style.zone = !has_local ? ZONE_OFFSET : has_offset ? ZONE_UNKNOWN : ZONE_LOCAL;
    style.offset_seconds = evidence->latest_offset_seconds;
    return style;
}

static json_t *describe_style(const struct converter *converter) {
    const struct style *style = converter->conversion->style;
    if (style->version == 1)
        return json_deep_copy(style->given);
    enum way usual[CONVENTION_COUNT];
    for (enum convention convention = 0; convention < CONVENTION_COUNT; convention++) {
        enum way way = survey_usual_way(&converter->pass.survey, convention);
        usual[convention] = way ? way : style_way(style->given, convention);
    }
    json_t *json = style_new(style, usual);
    json_object_update(json, converter->pass.layout);
    for (size_t i = 0; i < converter->columns; i++) {
        const struct column_style column = column_style_of(converter, i, usual);
        style_add_column(json, converter->plan.columns[i].name, &column);
    }
    return json;
}

static bool store_column(const struct converter *converter, size_t index,
                         struct stored_column *column, struct error *error) {
    const struct pass *pass = &converter->pass;
    *column = describe_column(converter, index);
    if (column->words <= CATEGORIES_MAX) {
        json_t *words = words_list(pass->words, index);
        infer_note_twins(words, column->inference_notes);
        json_decref(words);
    }
    column->spelling_offset = cache_draft_size(pass->draft);
    return origin_check_stop(pass->origin, 0, pass->stop, error) &&
           pass_write_spellings(pass, index, &column->spelling_count, error);
}

static bool finish(struct converter *converter, struct stored *stored, struct error *error) {
    const struct conversion *conversion = converter->conversion;
    const json_t *given = conversion->style->given;
    struct pass *pass = &converter->pass;
    *stored = (struct stored){.rows = pass->rows,
                              .row_bytes = converter->plan.row_bytes,
                              .run_count = pass->run_count,
                              .fingerprint = pass->fingerprint,
                              .lacks_header = conversion->lacks_header,
                              .given_style = given ? json_deep_copy(given) : json_null(),
                              .style = describe_style(converter),
                              .names = json_incref((json_t *)conversion->names),
                              .notes = json_incref(pass->notes),
                              .columns = memory_new(converter->columns, sizeof *stored->columns)};
    bool ok = cache_draft_write(pass->draft, pass->runs.bytes,
                                pass->run_count * sizeof(struct line_run), error) &&
              words_write(pass->words, pass->draft, &stored->word_index_offset, error);
    for (size_t i = 0; ok && i < converter->columns; i++)
        ok = store_column(converter, i, &stored->columns[i], error);
    if (!ok || (conversion->confirm && !conversion->confirm(conversion->context, error)))
        return false;
    survey_done(&pass->survey); /* the label of a wide table needs as much memory again */
    char *label = stored_label(stored);
    ok = cache_draft_finish(pass->draft, conversion->key, label, &stored->entry, error);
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

static bool match_request(struct converter *converter, struct error *error) {
    const struct conversion *conversion = converter->conversion;
    for (size_t i = 0; i < converter->columns; i++)
        converter->trained[i] = style_column(
            conversion->style, json_string_value(json_array_get(conversion->names, i)));
    if (stored_match_request(conversion->names, conversion->request, &conversion->origin,
                             converter->wants, error))
        return true;
    if (conversion->lacks_header && converter->columns > 1)
        error_set_hint(error, "its first line looks like data, and not like a header; %s",
                       conversion->origin.path ? "list its columns in \"names\""
                                               : "start with a line that names the columns");
    return false;
}

bool convert(const struct conversion *conversion, struct stored *stored, struct error *error) {
    size_t files = size_max(json_array_size(conversion->origin.files), 1);
    size_t columns = json_array_size(conversion->names);
    struct converter converter = {
        conversion,
        files,
        columns,
        memory_new(columns, sizeof *converter.wants),
        memory_new(columns, sizeof *converter.trained),
        .plan = {memory_new(columns, sizeof(struct column_plan)), columns,
                 .second_way = calloc(files * columns + 1, sizeof(bool))}};
    bool ok = (converter.plan.second_way ||
               fail(error, ERROR_NO_MEMORY, "not enough memory for %zu files", files)) &&
              match_request(&converter, error) && run_passes(&converter, error) &&
              finish(&converter, stored, error);
    pass_done(&converter.pass);
    free(converter.plan.second_way);
    free(converter.plan.columns);
    free(converter.trained);
    free(converter.wants);
    return ok;
}
