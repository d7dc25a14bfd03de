/* Tables from an array of JSON objects, as a predict request sends them. The array is read through
 * the readers' interface as if it were one file, but it is no format that a source could name. Each
 * object's members are matched by themselves, so rows may differ in what they have and in how they
 * spell it. */
#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/table/convert.h"
#include "data/table/names.h"

enum {
    TYPO_CHECKS_MAX = 100000, /* pairs of names */
    LIST_BYTES = 200,         /* of names in a warning, give or take one name */
};

/* It stands in for a source's settings, and is worked out once for all scans. */
struct json_rows {
    struct table_settings settings;
    const json_t *array;
    json_t *names, *index;        /* of the columns */
    struct column_style *trained; /* by column */
};

struct json_column {
    const json_t *value; /* in the current row, or NULL */
    char *text;          /* of that value; owned */
    bool is_seen;        /* some row has had the member */
};

/* One scan of the rows. */
struct json_cursor {
    struct table_file file;
    const struct json_rows *rows;
    const struct cell_rules *rules;
    size_t next_row, column_count;
    struct json_column *columns;
    struct cell *cells;
    struct parsed_cell *parsed;
    json_t *unknown; /* an object: for each member that is no column, the first row that has it */
    json_t *notes;
};

static const struct table_origin origin = {0};

static struct table_file *rows_open(const struct table_input *input, size_t index,
                                    struct error *error) {
    (void)index, (void)error;
    const struct json_rows *rows = OWNER_OF(input->settings, const struct json_rows, settings);
    size_t count = json_array_size(rows->names);
    struct json_cursor *cursor = memory_new(1, sizeof *cursor);
    *cursor = (struct json_cursor){.file.names = rows->names,
                                   .rows = rows,
                                   .rules = &input->style->rules,
                                   .column_count = count,
                                   .columns = memory_new(count, sizeof *cursor->columns),
                                   .cells = memory_new(count, sizeof *cursor->cells),
                                   .parsed = memory_new(count, sizeof *cursor->parsed),
                                   .unknown = json_object(),
                                   .notes = json_array()};
    return &cursor->file;
}

static void rows_close(struct table_file *file) {
    struct json_cursor *cursor = OWNER_OF(file, struct json_cursor, file);
    for (size_t i = 0; i < cursor->column_count; i++)
        free(cursor->columns[i].text);
    free(cursor->columns);
    free(cursor->cells);
    free(cursor->parsed);
    json_decref(cursor->unknown);
    json_decref(cursor->notes);
    free(cursor);
}

/* A zero becomes a space, as it does in a file. */
static char *string_text(const json_t *value) {
    size_t size = json_string_length(value);
    char *text = memcpy(memory_new(size + 1, 1), json_string_value(value), size);
    for (char *zero = text; (zero = memchr(zero, '\0', size - (size_t)(zero - text)));)
        *zero = ' ';
    return text;
}

/* A number needs its text too, since the text may be among the style's missing markers. The caller
 * frees it. */
static char *value_text(const json_t *value) {
    if (json_is_string(value))
        return string_text(value);
    if (json_is_integer(value))
        return text_new("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    if (json_is_real(value))
        return text_new("%s", cell_spell_number(json_real_value(value)).text);
    return text_new("%s", json_is_true(value) ? "true" : json_is_false(value) ? "false" : "");
}

/* Reads a number or a date in the notation of the training data, so that what a row means does not
 * depend on the rows that it is sent with. */
static void follow_style(struct parsed_cell *parsed, const struct column_style *style) {
    enum notation notation = style->notations[parsed->kind];
    if (!notation)
        return;
    if (parsed->fit == FITS_BOTH && notation == NOTATION_SECOND)
        parsed->value = parsed->second_value;
    parsed->fit = FITS_ALIKE;
}

static void read_value(struct json_cursor *cursor, size_t index, const json_t *value) {
    struct json_column *column = &cursor->columns[index];
    free(column->text);
    column->text = value_text(value);
    struct cell cell = cell_trim(cell_over(column->text));
    cell.text[cell.size] = '\0';
    cursor->cells[index] = cell;

    struct parsed_cell *parsed = &cursor->parsed[index];
    cell_parse(cell, cursor->rules, parsed);
    if (json_is_array(value) || json_is_object(value))
        *parsed = (struct parsed_cell){KIND_NESTED};
    else if (json_is_number(value) && parsed->kind != KIND_MISSING)
        *parsed = (struct parsed_cell){KIND_NUMBER, .value = json_number_value(value),
                                       .is_literal = true};
    else if (parsed->kind <= KIND_DATE)
        follow_style(parsed, &cursor->rows->trained[index]);
}

/* Sets each column's value. A member with the column's exact name wins over one in another case. */
static void match_members(struct json_cursor *cursor, size_t row) {
    const struct json_rows *rows = cursor->rows;
    for (size_t i = 0; i < cursor->column_count; i++)
        cursor->columns[i].value = NULL;
    const char *name;
    const json_t *value;
    json_object_foreach(json_array_get(rows->array, row), name, value) {
        size_t at = names_find(rows->index, name);
        if (at == NO_COLUMN) {
            if (!json_object_get(cursor->unknown, name))
                json_object_set_new(cursor->unknown, name, json_size(row));
            continue;
        }
        struct json_column *column = &cursor->columns[at];
        if (!column->value || strcmp(name, names_at(rows->names, at)) == 0)
            column->value = value;
        column->is_seen = true;
    }
}

static bool is_at_end(const struct json_cursor *cursor) {
    return cursor->next_row == json_array_size(cursor->rows->array);
}

static bool rows_read_row(struct table_file *file, struct table_row *row, struct error *error) {
    (void)error;
    struct json_cursor *cursor = OWNER_OF(file, struct json_cursor, file);
    *row = (struct table_row){0};
    if (is_at_end(cursor))
        return true;
    match_members(cursor, cursor->next_row);
    for (size_t i = 0; i < cursor->column_count; i++)
        read_value(cursor, i, file->is_wanted[i] ? cursor->columns[i].value : NULL);
    *row = (struct table_row){cursor->next_row++, cursor->cells, cursor->parsed};
    return true;
}

static bool check_for_typo(const struct json_cursor *cursor, const char *wanted,
                           struct error *error) {
    const char *name;
    const json_t *row;
    json_object_foreach(cursor->unknown, name, row) {
        if (text_is_near(name, wanted)) {
            origin_set_error(&origin, (struct row_place){.line = (size_t)json_integer_value(row)},
                             name, error, "unknown column; did you mean \"%s\"?", wanted);
            return fail_hint(error, "if \"%s\" is missing, give it as null", wanted);
        }
    }
    return true;
}

/* A column that no row has is an error if it seems to be misspelled, and otherwise a warning. */
static bool check_absent(const struct json_cursor *cursor, struct error *error) {
    char list[2 * LIST_BYTES] = "";
    size_t count = 0, listed = 0;
    for (size_t i = 0; i < cursor->column_count; i++) {
        if (cursor->columns[i].is_seen || !cursor->file.is_wanted[i])
            continue;
        const char *name = names_at(cursor->file.names, i);
        if (count * json_object_size(cursor->unknown) <= TYPO_CHECKS_MAX &&
            !check_for_typo(cursor, name, error))
            return false;
        if (listed == count++ && strlen(list) < LIST_BYTES)
            text_append(list, sizeof list, "%s\"%.100s\"", listed++ ? ", " : "", name);
    }
    if (count > listed)
        text_append(list, sizeof list, " and %zu more", count - listed);
    if (count)
        json_array_append_new(cursor->notes,
                              note_new(PLACE_ANYWHERE,
                                       "none has the column%s %s, so those cells are read as "
                                       "missing; if they are, give them as null",
                                       count > 1 ? "s" : "", list));
    return true;
}

static bool rows_finish(struct table_file *file, struct file_summary *summary,
                        struct error *error) {
    const struct json_cursor *cursor = OWNER_OF(file, struct json_cursor, file);
    summary->notes = cursor->notes;
    return !is_at_end(cursor) || check_absent(cursor, error);
}

/* Without a source or a place in the cache, it needs only the operations on a file. */
static const struct table_reader rows_reader = {
    .open = rows_open, .read_row = rows_read_row, .finish = rows_finish, .close = rows_close};

static void add_name(json_t *names, json_t *taken, const char *name) {
    if (!json_object_get(taken, name))
        json_array_append_new(names, json_text(name));
    json_object_set_new(taken, name, json_true());
}

/* The requested columns, and then the rows' other members if the request infers others. */
static json_t *list_names(const json_t *array, const struct table_request *request) {
    json_t *names = json_array(), *taken = json_object();
    for (size_t i = 0; i < request->column_count; i++)
        add_name(names, taken, request->columns[i].name);
    json_t *index = names_index(names);
    for (size_t i = 0; request->infers_others && i < json_array_size(array); i++) {
        const char *name;
        const json_t *value;
        json_object_foreach(json_array_get(array, i), name, value) {
            if (names_find(index, name) == NO_COLUMN)
                add_name(names, taken, name);
        }
    }
    json_decref(index);
    json_decref(taken);
    return names;
}

static bool check_shape(const json_t *array, struct error *error) {
    if (json_array_size(array) == 0) {
        error_set(error, ERROR_BAD_DATA, "expected a list of one or more objects");
        return fail_at(error, "rows", "");
    }
    for (size_t i = 0; i < json_array_size(array); i++)
        if (!json_is_object(json_array_get(array, i)))
            return fail_in(&origin, (struct row_place){.line = i}, NULL, error,
                           "expected an object, with a member for each column");
    return true;
}

static struct table *convert_rows(struct json_rows *rows, const struct table_request *request,
                                  const struct table_style *style, struct error *error) {
    size_t columns = json_array_size(rows->names);
    if (columns > TABLE_COLUMNS_MAX) {
        error_set(error, ERROR_BAD_DATA, "the rows have more than %d columns", TABLE_COLUMNS_MAX);
        return NULL;
    }
    rows->index = names_index(rows->names);
    rows->trained = style_columns(style, rows->names);
    const struct table_conversion conversion = {.input = {&rows->settings, request, style},
                                                .cache = &cache_in_memory};
    struct stored_table stored = {0};
    struct table *table = NULL;
    if (table_convert(&conversion, &stored, error))
        table = table_from_stored(&stored, request, &origin);
    stored_close(&stored);
    free(rows->trained);
    json_decref(rows->index);
    return table;
}

struct table *table_from_rows(const json_t *array, const struct table_request *request,
                              struct error *error) {
    if (!check_shape(array, error))
        return NULL;
    struct json_rows rows = {{&rows_reader}, array, list_names(array, request)};
    struct table_style style;
    struct table *table = NULL;
    if (style_init(&style, request->style, &rows.settings, error))
        table = convert_rows(&rows, request, &style, error);
    style_done(&style);
    json_decref(rows.names);
    return table;
}
