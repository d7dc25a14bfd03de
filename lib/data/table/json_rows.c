/* Tables from an array of JSON objects. Each object's members are matched by themselves, so rows
 * may differ in what they have and in how they spell it. */
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/table/convert.h"
#include "data/table/names.h"

enum {
    TYPO_CHECKS_MAX = 100000, /* pairs of names */
    LIST_BYTES = 200,         /* of names in a warning, give or take one */
};

struct json_rows {
    const json_t *array;
    struct column_style *trained; /* by column */
    json_t *names, *index;        /* of the columns */
    json_t *unknown;              /* an object: the first row of each member that is not a column */
    bool *seen;                   /* by column */
};

static const struct table_origin origin = {0};

static void add_name(json_t *names, json_t *taken, const char *name) {
    if (!json_object_get(taken, name))
        json_array_append_new(names, json_text(name));
    json_object_set_new(taken, name, json_true());
}

/* The requested ones, and then those of the rows if it infers others. */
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

/* A whole number has no point, so that 7.0 is the word "7". */
static char *number_text(const json_t *value) {
    if (json_is_integer(value))
        return text_new("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    double x = json_real_value(value);
    return x == floor(x) && fabs(x) < 1e15 ? text_new("%.0f", x + 0.0) : json_print(value, false);
}

/* A zero is a space, as in a file. */
static char *string_text(const json_t *value) {
    size_t size = json_string_length(value);
    char *text = memcpy(memory_new(size + 1, 1), json_string_value(value), size);
    for (char *zero = text; (zero = memchr(zero, '\0', size - (size_t)(zero - text)));)
        *zero = ' ';
    return text;
}

/* What a row means should not depend on the rows that it is sent with. */
static void follow_style(struct parsed_cell *parsed, const struct column_style *style) {
    enum notation notation = style->notations[parsed->kind];
    if (!notation)
        return;
    if (parsed->fit == FITS_BOTH && notation == NOTATION_SECOND)
        parsed->value = parsed->second_value;
    parsed->fit = FITS_ALIKE;
}

static bool add_value(const struct json_rows *rows, struct table_scan *scan, size_t column,
                      const json_t *value, struct row_place place, struct error *error) {
    const char *name = json_string_value(json_array_get(rows->names, column));
    if (json_is_array(value) || json_is_object(value))
        return fail_in(&origin, place, name, error,
                       "expected a number, a boolean, a string or null");
    char *text = json_is_number(value)    ? number_text(value)
                 : json_is_string(value)  ? string_text(value)
                 : json_is_boolean(value) ? text_new(json_is_true(value) ? "true" : "false")
                                          : text_new("%s", "");
    struct cell cell = cell_trim((struct cell){text, strlen(text)});
    cell.text[cell.size] = '\0';
    struct parsed_cell parsed;
    cell_parse(cell, &scan->style->rules, &parsed);
    if (json_is_number(value) && parsed.kind != KIND_MISSING)
        parsed = (struct parsed_cell){KIND_NUMBER, .value = json_number_value(value),
                                      .is_literal = true};
    else if (parsed.kind <= KIND_DATE)
        follow_style(&parsed, &rows->trained[column]);
    bool ok = scan_add_cell(scan, column, cell, &parsed, &place, error);
    free(text);
    return ok;
}

/* Sets each column's member. One with the column's very name wins over one in another case. */
static void match_members(struct json_rows *rows, size_t row, const json_t **values) {
    const char *name;
    const json_t *value;
    json_object_foreach(json_array_get(rows->array, row), name, value) {
        size_t at = names_find(rows->index, name);
        if (at == NO_COLUMN) {
            if (!json_object_get(rows->unknown, name))
                json_object_set_new(rows->unknown, name, json_size(row));
            continue;
        }
        if (!values[at] || strcmp(name, json_string_value(json_array_get(rows->names, at))) == 0)
            values[at] = value;
        rows->seen[at] = true;
    }
}

static bool check_for_typo(const struct json_rows *rows, const char *wanted, struct error *error) {
    const char *name;
    const json_t *row;
    json_object_foreach(rows->unknown, name, row) {
        if (text_is_near(name, wanted)) {
            origin_set_error(&origin, (struct row_place){.line = (size_t)json_integer_value(row)},
                             name, error, "unknown column; did you mean \"%s\"?", wanted);
            return fail_hint(error, "if \"%s\" is missing, give it as null", wanted);
        }
    }
    return true;
}

/* A column that no row has may be misspelled, or forgotten. */
static bool check_absent(const struct json_rows *rows, const struct column_want *wants,
                         json_t *notes, struct error *error) {
    char list[2 * LIST_BYTES] = "";
    size_t count = 0, listed = 0;
    for (size_t i = 0; i < json_array_size(rows->names); i++) {
        if (rows->seen[i] || wants[i].type == CELL_IGNORED)
            continue;
        const char *name = json_string_value(json_array_get(rows->names, i));
        if (count * json_object_size(rows->unknown) <= TYPO_CHECKS_MAX &&
            !check_for_typo(rows, name, error))
            return false;
        if (listed == count++ && strlen(list) < LIST_BYTES)
            text_append(list, sizeof list, "%s\"%.100s\"", listed++ ? ", " : "", name);
    }
    if (count > listed)
        text_append(list, sizeof list, " and %zu more", count - listed);
    if (count)
        json_array_append_new(notes,
                              note_new(PLACE_ANYWHERE,
                                       "none has the column%s %s, so those cells are read as "
                                       "missing; if they are, give them as null",
                                       count > 1 ? "s" : "", list));
    return true;
}

static bool feed_objects(void *context, struct table_scan *scan, const struct column_want *wants,
                         struct error *error) {
    struct json_rows *rows = context;
    size_t columns = json_array_size(rows->names), count = json_array_size(rows->array);
    const json_t **values = memory_new(columns, sizeof(const json_t *));
    bool ok = true;
    for (size_t row = 0; ok && row < size_min(count, scan->row_limit); row++) {
        struct row_place place = {.line = row};
        memset((void *)values, 0, columns * sizeof(const json_t *));
        match_members(rows, row, values);
        for (size_t i = 0; ok && i < columns; i++)
            ok = add_value(rows, scan, i, wants[i].type == CELL_IGNORED ? NULL : values[i], place,
                           error);
        ok = ok && scan_end_row(scan, place, error);
    }
    free((void *)values);
    table_stats_end_file(&scan->table_stats, 0, "", NULL);
    return ok && (scan->rows < count || check_absent(rows, wants, scan->notes, error));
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

static struct table *convert_rows(const json_t *array, json_t *names,
                                  struct table_conversion conversion, struct error *error) {
    size_t columns = json_array_size(names);
    struct json_rows rows = {array,         memory_new(columns, sizeof *rows.trained),
                             names,         names_index(names),
                             json_object(), memory_new(columns, sizeof *rows.seen)};
    for (size_t i = 0; i < columns; i++)
        rows.trained[i] =
            style_column(conversion.style, json_string_value(json_array_get(names, i)));
    conversion.names = names;
    conversion.feed = feed_objects;
    conversion.context = &rows;
    struct stored_table stored = {0};
    struct table *table = convert(&conversion, &stored, error)
                              ? table_from_stored(&stored, conversion.request, &origin)
                              : NULL;
    stored_close(&stored);
    free(rows.seen);
    free(rows.trained);
    json_decref(rows.unknown);
    json_decref(rows.index);
    return table;
}

struct table *table_from_rows(const json_t *array, const struct table_request *request,
                              struct error *error) {
    if (!check_shape(array, error))
        return NULL;
    json_t *names = list_names(array, request);
    const struct csv_settings settings = {0};
    struct table_style style;
    const struct table_conversion conversion = {
        .settings = &settings, .request = request, .cache = &cache_in_memory, .style = &style};
    bool ok =
        style_init(&style, request->style, &settings, error) &&
        (json_array_size(names) <= TABLE_COLUMNS_MAX ||
         fail(error, ERROR_BAD_DATA, "the rows have more than %d columns", TABLE_COLUMNS_MAX));
    struct table *table = ok ? convert_rows(array, names, conversion, error) : NULL;
    style_done(&style);
    json_decref(names);
    return table;
}
