/* Types are decided by all rows, yet most tables are read only once: the first rows give a plan,
 * and the pass that stores the table under it surveys it too. Only if that survey gives another
 * plan is there a second pass. */
#include "data/table/convert.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "data/table/categories.h"
#include "data/table/column_notes.h"
#include "data/table/infer.h"
#include "data/table/names.h"

enum {
    SAMPLE_ROWS = 1000,
    CATEGORIES_MAX = 256, /* among more words than this, some always look alike */
    FLOAT_WHOLE_MAX = 1 << 24,
};

struct converter {
    const struct table_conversion *conversion;
    size_t files, columns;
    struct column_want *wants;
    struct column_style *trained; /* by column */
    struct row_storage storage;
    struct table_scan scan;
};

static bool run_scan(struct converter *converter, bool stores, size_t row_limit,
                     struct error *error) {
    const struct table_conversion *conversion = converter->conversion;
    struct table_scan *scan = &converter->scan;
    scan_done(scan);
    *scan = (struct table_scan){.storage = stores ? &converter->storage : NULL,
                                .origin = &conversion->origin,
                                .style = conversion->style,
                                .stop = conversion->request->stop,
                                .row_limit = row_limit ? row_limit : SIZE_MAX,
                                .notes = json_array()};
    const struct column_style *trained = conversion->style->version > 1 ? converter->trained : NULL;
    return table_stats_init(&scan->table_stats, conversion->settings, trained, converter->files,
                            converter->columns, error) &&
           (!stores || scan_start_storing(scan, conversion->cache, error)) &&
           conversion->feed(conversion->context, scan, converter->wants, error);
}

/* The way for a column's cells that their own file leaves open. */
static enum notation open_notation(const struct converter *converter, size_t column,
                                   enum convention convention) {
    const struct table_stats *table_stats = &converter->scan.table_stats;
    enum notation notation = table_stats_notation(table_stats, convention);
    notation = notation ? notation : converter->trained[column].notations[convention];
    return notation || table_stats->columns[column].needs_notation[convention] ? notation
                                                                               : NOTATION_FIRST;
}

/* Returns whether any cell would now be read in another way. */
static bool choose_notations(struct converter *converter, size_t column) {
    enum cell_type type = converter->storage.columns[column].type;
    enum convention convention = convention_of(type);
    bool changed = false;
    for (size_t file = 0; file < converter->files; file++) {
        size_t at = file * converter->columns + column;
        struct notation_choice choice = converter->scan.table_stats.choices[at][convention];
        bool second =
            (choice.notation ? choice.notation : open_notation(converter, column, convention)) ==
            NOTATION_SECOND;
        changed |= choice.matters && second != converter->storage.second_notation[at];
        converter->storage.second_notation[at] = second;
    }
    return changed && (type == CELL_NUMBER || type == CELL_DATE);
}

static struct type_inference infer_as(const struct converter *converter, size_t column,
                                      enum cell_type wanted, json_t *notes) {
    return infer_type(&converter->scan.table_stats.columns[column], wanted,
                      converter->conversion->style->version, notes);
}

/* Whether floats would merge whole numbers, or leave few steps between the least and the greatest.
 */
static bool needs_wide(const struct converter *converter, size_t column) {
    const struct column_stats *stats = &converter->scan.table_stats.columns[column];
    double size = fmax(stats->greatest, -stats->least);
    double range = stats->greatest - stats->least;
    bool is_coarse = stats->has_fractions && range > 0 && range < 0x1p-12 * size;
    return size > FLOAT_WHOLE_MAX || (is_coarse && converter->conversion->style->version > 1);
}

/* Makes the plan that the last pass calls for, and returns whether it is a new one. */
static bool choose_storage(struct converter *converter) {
    struct row_storage *storage = &converter->storage;
    bool changed = false;
    storage->row_bytes = 0;
    for (size_t i = 0; i < converter->columns; i++) {
        const struct column_want *want = &converter->wants[i];
        bool declared = !is_inferred(want->type);
        enum cell_type type = declared ? want->type : infer_as(converter, i, want->type, NULL).type;
        bool wide =
            type == CELL_DATE || (type == CELL_NUMBER && (want->wide || needs_wide(converter, i)));
        changed |= type != storage->columns[i].type || wide != storage->columns[i].wide;
        storage->columns[i] = (struct column_storage){
            json_string_value(json_array_get(converter->conversion->names, i)),
            type,
            declared,
            wide,
            storage->row_bytes,
            converter->trained[i].offset_seconds};
        storage->row_bytes += type == CELL_IGNORED ? 0 : wide ? sizeof(double) : sizeof(float);
        changed |= choose_notations(converter, i);
    }
    return changed;
}

static bool check_column(const struct converter *converter, size_t index, struct error *error) {
    const struct table_origin *origin = &converter->conversion->origin;
    const struct column_storage *column = &converter->storage.columns[index];
    const struct column_stats *stats = &converter->scan.table_stats.columns[index];
    if (column->type != CELL_NUMBER && column->type != CELL_DATE)
        return true;
    struct type_inference inference =
        infer_as(converter, index, converter->wants[index].type, NULL);
    if (inference.stray && !column->declared) {
        origin_set_error(origin, inference.stray->place, column->name, error,
                         "\"%s\" is not %s, though %zu of the column's %zu values are",
                         inference.stray->text, cell_type_noun(column->type),
                         inference.fitting_count, inference.fitting_count + inference.stray_count);
        origin_blame_cell(origin, column->name, error);
        return false;
    }
    enum convention convention = convention_of(column->type);
    return column_stats_check_notations(stats, convention,
                                        open_notation(converter, index, convention), origin,
                                        column->name, error);
}

static bool check_columns(const struct converter *converter, struct error *error) {
    if (converter->scan.rows == 0)
        return fail(error, ERROR_BAD_DATA, "%s has a header and no rows",
                    origin_file(&converter->conversion->origin, 0));
    for (size_t i = 0; i < converter->columns; i++)
        if (!check_column(converter, i, error))
            return false;
    return true;
}

static struct stored_column describe_column(const struct converter *converter, size_t index) {
    const struct table_scan *scan = &converter->scan;
    const struct column_storage *storage = &converter->storage.columns[index];
    const struct column_stats *stats = &scan->table_stats.columns[index];
    const struct cell_count *kinds = stats->kinds;
    struct stored_column column = {.type = storage->type,
                                   .offset = storage->offset,
                                   .wide = storage->wide,
                                   .needs_wide = needs_wide(converter, index),
                                   .missing = kinds[KIND_MISSING].count,
                                   .category_count = categories_count(scan->categories, index),
                                   .is_void = name_is_made_up(storage->name) &&
                                              kinds[KIND_MISSING].count == scan->rows,
                                   .missing_markers = column_describe_markers(stats),
                                   .notes = json_array(),
                                   .inference_notes = json_array(),
                                   .training_notes = json_array()};
    if (storage->type != CELL_TEXT)
        column.missing +=
            kinds[KIND_PLACEHOLDER].count + kinds[KIND_OVERFLOW].count + stats->missing_values;
    for (enum cell_type wanted = 0; wanted <= CELL_TARGET; wanted++) {
        struct type_inference inference = infer_as(converter, index, wanted, NULL);
        column.inferred_for |= (unsigned)(!inference.stray && inference.type == storage->type)
                               << wanted;
    }
    (void)infer_as(converter, index, converter->wants[index].type, column.inference_notes);
    column_notes_add(stats, storage->type, &converter->trained[index], column.notes);
    column_notes_add_for_training(stats, storage->type, column.training_notes);
    return column;
}

/* What its cells do not show, or were not read by, stays as in the style that was given. */
static struct column_style column_style_of(const struct converter *converter, size_t index,
                                           const enum notation *usual) {
    const struct column_stats *stats = &converter->scan.table_stats.columns[index];
    struct column_style style = converter->trained[index];
    for (enum convention convention = 0; convention < CONVENTION_COUNT; convention++) {
        unsigned notations = stats->notations_used[convention];
        if (stats->open[convention].count)
            notations |= open_notation(converter, index, convention);
        enum notation given = style.notations[convention];
        bool is_shown =
            table_stats_notation(&converter->scan.table_stats, convention) != NOTATION_UNKNOWN;
        enum notation found = notations            ? sole_notation(notations)
                              : given && !is_shown ? given
                                                   : usual[convention];
        style.notations[convention] = found ? found : given;
    }
    bool has_local = stats->local_times.count > 0,
         has_offset = stats->shifted_times.count + stats->utc_times > 0;
    if (has_local ? style.zone == ZONE_OFFSET : !has_offset)
        return style;
    style.zone = !has_local ? ZONE_OFFSET : has_offset ? ZONE_UNKNOWN : ZONE_LOCAL;
    style.offset_seconds = stats->latest_offset_seconds;
    return style;
}

static json_t *describe_style(const struct converter *converter) {
    const struct table_style *style = converter->conversion->style;
    if (style->version == 1)
        return json_deep_copy(style->given);
    enum notation usual[CONVENTION_COUNT];
    for (enum convention convention = 0; convention < CONVENTION_COUNT; convention++) {
        enum notation notation =
            table_stats_usual_notation(&converter->scan.table_stats, convention);
        usual[convention] = notation ? notation : style_notation(style->given, convention);
    }
    json_t *json = style_new(style, usual);
    json_object_update(json, converter->scan.layout);
    for (size_t i = 0; i < converter->columns; i++) {
        const struct column_style column = column_style_of(converter, i, usual);
        style_add_column(json, converter->storage.columns[i].name, &column);
    }
    return json;
}

static bool store_column(const struct converter *converter, size_t index,
                         struct stored_column *column, struct error *error) {
    const struct table_scan *scan = &converter->scan;
    *column = describe_column(converter, index);
    if (column->category_count <= CATEGORIES_MAX) {
        json_t *categories = categories_list(scan->categories, index);
        infer_note_near_duplicates(categories, column->inference_notes);
        json_decref(categories);
    }
    column->spelling_offset = cache_draft_size(scan->draft);
    return origin_check_stop(scan->origin, 0, scan->stop, error) &&
           scan_write_spellings(scan, index, &column->spelling_count, error);
}

static bool finish(struct converter *converter, struct stored_table *stored, struct error *error) {
    const struct table_conversion *conversion = converter->conversion;
    const json_t *given = conversion->style->given;
    struct table_scan *scan = &converter->scan;
    *stored =
        (struct stored_table){.rows = scan->rows,
                              .row_bytes = converter->storage.row_bytes,
                              .run_count = scan->run_count,
                              .fingerprint = scan->fingerprint,
                              .lacks_header = conversion->lacks_header,
                              .given_style = given ? json_deep_copy(given) : json_null(),
                              .style = describe_style(converter),
                              .names = json_incref((json_t *)conversion->names),
                              .notes = json_incref(scan->notes),
                              .columns = memory_new(converter->columns, sizeof *stored->columns)};
    bool ok =
        cache_draft_write(scan->draft, scan->runs.bytes, scan->run_count * sizeof(struct line_run),
                          error) &&
        categories_write(scan->categories, scan->draft, &stored->category_index_offset, error);
    for (size_t i = 0; ok && i < converter->columns; i++)
        ok = store_column(converter, i, &stored->columns[i], error);
    if (!ok || (conversion->confirm && !conversion->confirm(conversion->context, error)))
        return false;
    table_stats_done(&scan->table_stats); /* the label of a wide table needs as much memory again */
    char *label = stored_label(stored);
    ok = cache_draft_finish(scan->draft, conversion->key, label, &stored->entry, error);
    free(label);
    return ok;
}

static bool run_scans(struct converter *converter, struct error *error) {
    const struct table_conversion *conversion = converter->conversion;
    size_t limit = conversion->row_limit;
    if (!run_scan(converter, false, limit ? limit : SAMPLE_ROWS, error))
        return false;
    (void)choose_storage(converter);
    for (int scans = 0; scans < 2; scans++) {
        if (!run_scan(converter, true, limit, error))
            return false;
        bool changed = choose_storage(converter);
        if (!check_columns(converter, error))
            return false;
        if (!changed)
            return true;
    }
    return fail(error, ERROR_BAD_DATA, "%s changed while it was read",
                origin_file(&conversion->origin, 0));
}

static bool match_request(struct converter *converter, struct error *error) {
    const struct table_conversion *conversion = converter->conversion;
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

bool convert(const struct table_conversion *conversion, struct stored_table *stored,
             struct error *error) {
    size_t files = size_max(json_array_size(conversion->origin.files), 1);
    size_t columns = json_array_size(conversion->names);
    struct converter converter = {
        conversion,
        files,
        columns,
        memory_new(columns, sizeof *converter.wants),
        memory_new(columns, sizeof *converter.trained),
        .storage = {memory_new(columns, sizeof(struct column_storage)), columns,
                    .second_notation = calloc(files * columns + 1, sizeof(bool))}};
    bool ok = (converter.storage.second_notation ||
               fail(error, ERROR_NO_MEMORY, "not enough memory for %zu files", files)) &&
              match_request(&converter, error) && run_scans(&converter, error) &&
              finish(&converter, stored, error);
    scan_done(&converter.scan);
    free(converter.storage.second_notation);
    free(converter.storage.columns);
    free(converter.trained);
    free(converter.wants);
    return ok;
}
