/* A column's type depends on all of its cells, yet most tables are read only once. A scan of the
 * first rows suggests how to store each column, and the scan that stores the whole table in that
 * way gathers the statistics of all rows too. Only if those call for other storage is the table
 * stored a second time. */
#include "data/table/convert.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "data/table/categories.h"
#include "data/table/column_notes.h"
#include "data/table/infer.h"
#include "data/table/key.h"
#include "data/table/names.h"
#include "data/table/scan.h"

enum {
    SAMPLE_ROWS = 1000,
    CATEGORIES_MAX = 256, /* among more categories than this, some always look alike */
    FLOAT_WHOLE_MAX = 1 << 24,
};

/* The arrays have an item for each column. */
struct converter {
    const struct table_conversion *conversion;
    const struct table_input *input;
    size_t files, columns;

    /* From the first file. */
    json_t *names;
    enum cell_type *stated; /* CELL_INFERRED where the file states no type */
    bool lacks_header;
    json_t *reader_style; /* the members that the reader adds to the style, or NULL */

    struct column_want *wants;
    struct column_style *trained;
    struct row_storage storage;
    struct table_scan scan; /* the latest */
};

/* Without `storage` it only gathers statistics. */
static bool run_scan(struct converter *converter, const struct row_storage *storage,
                     size_t row_limit, struct error *error) {
    const struct scan_setup setup = {.input = converter->input,
                                     .names = converter->names,
                                     .wants = converter->wants,
                                     .trained = converter->trained,
                                     .storage = storage,
                                     .cache = converter->conversion->cache,
                                     .row_limit = row_limit};
    scan_done(&converter->scan);
    return scan_run(&converter->scan, &setup, error);
}

static enum convention convention_of(enum cell_type type) {
    return type == CELL_DATE ? CONVENTION_DATE_ORDER : CONVENTION_DECIMAL;
}

/* The notation for those cells of a column that their own file leaves ambiguous. */
static enum notation fallback_notation(const struct converter *converter, size_t column,
                                       enum convention convention) {
    const struct table_stats *stats = &converter->scan.stats;
    enum notation notation = table_stats_notation(stats, convention);
    notation = notation ? notation : converter->trained[column].notations[convention];
    return notation || stats->columns[column].needs_notation[convention] ? notation
                                                                         : NOTATION_FIRST;
}

/* Returns whether that changes the value of any cell. */
static bool choose_notations(struct converter *converter, size_t column) {
    enum cell_type type = converter->storage.columns[column].type;
    enum convention convention = convention_of(type);
    bool changed = false;
    for (size_t file = 0; file < converter->files; file++) {
        size_t at = file * converter->columns + column;
        struct notation_choice choice = converter->scan.stats.choices[at][convention];
        enum notation notation =
            choice.notation ? choice.notation : fallback_notation(converter, column, convention);
        bool second = notation == NOTATION_SECOND;
        changed |= choice.matters && second != converter->storage.second_notation[at];
        converter->storage.second_notation[at] = second;
    }
    return changed && (type == CELL_NUMBER || type == CELL_DATE);
}

/* A type that the file states is not second-guessed. */
static struct type_inference infer_as(const struct converter *converter, size_t column,
                                      enum cell_type wanted, json_t *notes) {
    if (converter->stated[column] == CELL_IGNORED && notes)
        json_array_append_new(notes, note_new(PLACE_ANYWHERE, "it is nested, and is left out"));
    if (converter->stated[column] != CELL_INFERRED)
        return (struct type_inference){converter->stated[column]};
    return infer_type(&converter->scan.stats.columns[column], wanted,
                      converter->input->style->version, notes);
}

/* Whether floats would merge whole numbers, or resolve the range of the values too coarsely. */
static bool needs_wide(const struct converter *converter, size_t column) {
    const struct column_stats *stats = &converter->scan.stats.columns[column];
    double size = fmax(stats->greatest, -stats->least);
    double range = stats->greatest - stats->least;
    bool is_coarse = stats->has_fractions && range > 0 && range < 0x1p-12 * size;
    return size > FLOAT_WHOLE_MAX || (is_coarse && converter->input->style->version > 1);
}

/* Chooses the storage that the latest scan calls for, and returns whether that is a change. */
static bool choose_storage(struct converter *converter) {
    struct row_storage *storage = &converter->storage;
    bool changed = false;
    storage->row_bytes = 0;
    for (size_t i = 0; i < converter->columns; i++) {
        const struct column_want *want = &converter->wants[i];
        bool is_requested = !is_inferred(want->type);
        enum cell_type type =
            is_requested ? want->type : infer_as(converter, i, want->type, NULL).type;
        bool wide =
            type == CELL_DATE || (type == CELL_NUMBER && (want->wide || needs_wide(converter, i)));
        changed |= type != storage->columns[i].type || wide != storage->columns[i].wide;
        storage->columns[i] = (struct column_storage){
            .name = names_at(converter->names, i),
            .type = type,
            .declared = is_requested || converter->stated[i] != CELL_INFERRED,
            .wide = wide,
            .offset = storage->row_bytes,
            .zone_seconds = converter->trained[i].offset_seconds};
        storage->row_bytes += type == CELL_IGNORED ? 0 : wide ? sizeof(double) : sizeof(float);
        changed |= choose_notations(converter, i);
    }
    return changed;
}

static bool check_column(const struct converter *converter, size_t index, struct error *error) {
    const struct table_origin *origin = &converter->input->origin;
    const struct column_storage *column = &converter->storage.columns[index];
    const struct column_stats *stats = &converter->scan.stats.columns[index];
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
    return check_notations(stats, convention, fallback_notation(converter, index, convention),
                           origin, column->name, error);
}

static bool check_columns(const struct converter *converter, struct error *error) {
    if (converter->scan.rows == 0)
        return fail(error, ERROR_BAD_DATA, "%s has a header and no rows",
                    origin_file(&converter->input->origin, 0));
    for (size_t i = 0; i < converter->columns; i++)
        if (!check_column(converter, i, error))
            return false;
    return true;
}

static struct stored_column describe_column(const struct converter *converter, size_t index) {
    const struct table_scan *scan = &converter->scan;
    const struct column_storage *storage = &converter->storage.columns[index];
    const struct column_stats *stats = &scan->stats.columns[index];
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

/* A column's entry in the new style. It stays as in the given style wherever the cells neither
 * showed anything else nor were read otherwise. */
static struct column_style column_style_of(const struct converter *converter, size_t index,
                                           const enum notation *usual) {
    const struct column_stats *stats = &converter->scan.stats.columns[index];
    struct column_style style = converter->trained[index];
    for (enum convention convention = 0; convention < CONVENTION_COUNT; convention++) {
        unsigned notations = stats->notations_used[convention];
        if (stats->ambiguous[convention].count)
            notations |= fallback_notation(converter, index, convention);
        enum notation given = style.notations[convention];
        bool is_shown =
            table_stats_notation(&converter->scan.stats, convention) != NOTATION_UNKNOWN;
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
    const struct table_style *style = converter->input->style;
    if (style->version == 1)
        return json_deep_copy(style->given);
    enum notation usual[CONVENTION_COUNT];
    for (enum convention convention = 0; convention < CONVENTION_COUNT; convention++) {
        enum notation notation = table_stats_usual_notation(&converter->scan.stats, convention);
        usual[convention] = notation ? notation : style_notation(style->given, convention);
    }
    json_t *json = style_new(style, usual);
    json_object_update(json, converter->reader_style);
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
    return origin_check_stop(&converter->input->origin, 0, converter->input->request->stop,
                             error) &&
           scan_write_spellings(scan, index, &column->spelling_count, error);
}

static bool finish(struct converter *converter, struct stored_table *stored, struct error *error) {
    const struct cache_key *key = converter->conversion->key;
    const json_t *given = converter->input->style->given;
    struct table_scan *scan = &converter->scan;
    *stored =
        (struct stored_table){.rows = scan->rows,
                              .row_bytes = converter->storage.row_bytes,
                              .run_count = scan->run_count,
                              .fingerprint = scan->fingerprint,
                              .lacks_header = converter->lacks_header,
                              .given_style = given ? json_deep_copy(given) : json_null(),
                              .style = describe_style(converter),
                              .names = json_incref(converter->names),
                              .notes = json_incref(scan->notes),
                              .columns = memory_new(converter->columns, sizeof *stored->columns)};
    bool ok =
        cache_draft_write(scan->draft, scan->runs.bytes, scan->run_count * sizeof(struct line_run),
                          error) &&
        categories_write(scan->categories, scan->draft, &stored->category_index_offset, error);
    for (size_t i = 0; ok && i < converter->columns; i++)
        ok = store_column(converter, i, &stored->columns[i], error);
    if (!ok || (key && !table_key_confirm(converter->input, *key, error)))
        return false;
    table_stats_done(&scan->stats); /* the label of a wide table needs as much memory again */
    char *label = stored_label(stored);
    ok = cache_draft_finish(scan->draft, key ? *key : (struct cache_key){0}, label, &stored->entry,
                            error);
    free(label);
    return ok;
}

static bool run_scans(struct converter *converter, struct error *error) {
    size_t limit = converter->conversion->row_limit;
    if (!run_scan(converter, NULL, limit ? limit : SAMPLE_ROWS, error))
        return false;
    (void)choose_storage(converter);
    for (int scans = 0; scans < 2; scans++) {
        if (!run_scan(converter, &converter->storage, limit ? limit : SIZE_MAX, error))
            return false;
        bool changed = choose_storage(converter);
        if (!check_columns(converter, error))
            return false;
        if (!changed)
            return true;
    }
    return fail(error, ERROR_BAD_DATA, "%s changed while it was read",
                origin_file(&converter->input->origin, 0));
}

/* The columns of the first file, and then those that its folders add. */
static json_t *list_names(const struct table_input *input, const struct table_file *first) {
    json_t *partition = json_array_get(input->partitions, 0);
    if (!partition)
        return json_incref(first->names);
    json_t *names = json_copy(first->names), *index = names_index(names);
    const char *name;
    const json_t *value;
    json_object_foreach(partition, name, value) {
        if (names_find(index, name) == NO_COLUMN)
            json_array_append_new(names, json_string(name));
    }
    json_decref(index);
    return names;
}

static bool leave_out_nested(struct converter *converter, struct error *error) {
    for (size_t i = 0; i < converter->columns; i++) {
        struct column_want *want = &converter->wants[i];
        if (converter->stated[i] != CELL_IGNORED)
            continue;
        if (want->is_named && want->type != CELL_IGNORED) {
            origin_set_error(&converter->input->origin, PLACE_ANYWHERE,
                             names_at(converter->names, i), error,
                             "it is nested, and only columns of single values can be read");
            return fail_hint(error, "export its parts as columns of their own, or join a list's "
                                    "items into one string");
        }
        want->type = CELL_IGNORED;
    }
    return true;
}

/* Takes the table's columns from its first file, and finds those of the request among them. */
static bool take_columns(struct converter *converter, const struct table_file *first,
                         struct error *error) {
    const struct table_input *input = converter->input;
    const struct table_reader *reader = input->settings->reader;
    converter->names = list_names(input, first);
    size_t columns = converter->columns = json_array_size(converter->names);
    converter->lacks_header = first->lacks_header;
    converter->stated = memory_new(columns, sizeof *converter->stated);
    for (size_t i = 0; first->types && i < json_array_size(first->names); i++)
        converter->stated[i] = first->types[i];
    converter->trained = style_columns(input->style, converter->names);
    converter->wants = memory_new(columns, sizeof *converter->wants);
    if (!stored_match_request(converter->names, input->request, &input->origin, converter->wants,
                              error)) {
        if (reader->explain_absent_column)
            reader->explain_absent_column(first, error);
        return false;
    }
    converter->reader_style = reader->describe_style ? reader->describe_style(first) : NULL;
    return leave_out_nested(converter, error);
}

static bool start(struct converter *converter, struct error *error) {
    const struct table_reader *reader = converter->input->settings->reader;
    struct table_file *first = reader->open(converter->input, 0, error);
    if (!first)
        return false;
    bool ok = take_columns(converter, first, error);
    reader->close(first);
    if (!ok)
        return false;
    size_t files = converter->files, columns = converter->columns;
    converter->storage =
        (struct row_storage){memory_new(columns, sizeof(struct column_storage)), columns,
                             .second_notation = calloc(files * columns + 1, sizeof(bool))};
    return converter->storage.second_notation ||
           fail(error, ERROR_NO_MEMORY, "not enough memory for %zu files", files);
}

bool table_convert(const struct table_conversion *conversion, struct stored_table *stored,
                   struct error *error) {
    struct converter converter = {conversion, &conversion->input,
                                  origin_file_count(&conversion->input.origin)};
    bool ok = start(&converter, error) && run_scans(&converter, error) &&
              finish(&converter, stored, error);
    scan_done(&converter.scan);
    free(converter.storage.second_notation);
    free(converter.storage.columns);
    free(converter.trained);
    free(converter.wants);
    json_decref(converter.reader_style);
    free(converter.stated);
    json_decref(converter.names);
    return ok;
}
