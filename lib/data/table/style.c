/* Reads and writes the members of a style that all formats share. A style comes from a stored file,
 * so a member of the wrong type counts as absent. */
#include "data/table/style.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "data/table/names.h"
#include "data/table/reader.h"

enum {
    OFFSET_MAX_SECONDS = 86400
};

static const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text && *text ? text : NULL;
}

static void insert_markers(json_t *sorted, const json_t *markers) {
    for (size_t i = 0; i < json_array_size(markers); i++) {
        const char *marker = json_string_value(json_array_get(markers, i));
        size_t at = 0;
        int order = 1;
        while (marker && at < json_array_size(sorted) &&
               (order = strcmp(marker, json_string_value(json_array_get(sorted, at)))) > 0)
            at++;
        if (marker && order != 0)
            json_array_insert_new(sorted, at, json_text(marker));
    }
}

/* The markers of both arrays, sorted and distinct, or NULL if there are none. */
static json_t *merge_markers(const json_t *first, const json_t *second) {
    json_t *sorted = json_array();
    insert_markers(sorted, first);
    insert_markers(sorted, second);
    if (json_array_size(sorted))
        return sorted;
    json_decref(sorted);
    return NULL;
}

bool style_init(struct table_style *style, const json_t *given,
                const struct table_settings *settings, struct error *error) {
    json_int_t version =
        given ? json_integer_value(json_object_get(given, "version")) : STYLE_VERSION;
    *style = (struct table_style){
        given,
        version > 1 ? STYLE_VERSION : 1,
        {.missing = merge_markers(json_object_get(given, "missing"), settings->missing),
         .keep = merge_markers(json_object_get(given, "keep"), settings->keep),
         .reads_accounts = version > 1},
        json_array()};
    const char *name;
    const json_t *column;
    json_object_foreach(json_object_get(given, "columns"), name, column) {
        json_array_append_new(style->column_names, json_string(name));
    }
    style->column_index = names_index(style->column_names);
    return version <= STYLE_VERSION ||
           fail(error, ERROR_UNSUPPORTED,
                "the model reads tables as a newer release does (style version %lld)", version);
}

void style_done(struct table_style *style) {
    json_decref(style->rules.missing);
    json_decref(style->rules.keep);
    json_decref(style->column_names);
    json_decref(style->column_index);
    *style = (struct table_style){0};
}

enum notation style_notation(const json_t *style, enum convention convention) {
    const char *name = text_at(style, convention_name(convention));
    for (enum notation notation = NOTATION_FIRST; name && notation <= NOTATION_SECOND; notation++)
        if (strcmp(name, notation_names[convention][notation]) == 0)
            return notation;
    return NOTATION_UNKNOWN;
}

static void set_notation(json_t *json, enum convention convention, enum notation notation) {
    json_object_set_new(json, convention_name(convention),
                        json_string(notation_names[convention][notation]));
}

static struct column_style read_column(const struct table_style *style, const char *name) {
    const char *key = json_string_value(
        json_array_get(style->column_names, names_find(style->column_index, name)));
    const json_t *own = key ? json_object_get(json_object_get(style->given, "columns"), key) : NULL;
    struct column_style column = {0};
    for (enum convention convention = 0; convention < CONVENTION_COUNT; convention++)
        column.notations[convention] = style_notation(
            text_at(own, convention_name(convention)) ? own : style->given, convention);
    const json_t *offset = json_object_get(own, "utc_offset_seconds");
    if (json_is_null(offset)) {
        column.zone = ZONE_LOCAL;
    } else if (json_is_integer(offset) && fabs(json_number_value(offset)) < OFFSET_MAX_SECONDS) {
        column.zone = ZONE_OFFSET;
        column.offset_seconds = (int)json_integer_value(offset);
    }
    return column;
}

struct column_style *style_columns(const struct table_style *style, const json_t *names) {
    struct column_style *columns = memory_new(json_array_size(names), sizeof *columns);
    for (size_t i = 0; i < json_array_size(names); i++)
        columns[i] = read_column(style, names_at(names, i));
    return columns;
}

/* Takes the value, which may be NULL. */
static void set_if_any(json_t *json, const char *key, json_t *value) {
    if (value)
        json_object_set_new(json, key, value);
}

json_t *style_new(const struct table_style *style, const enum notation *notations) {
    json_t *json = json_pack("{s:i}", "version", style->version);
    for (enum convention convention = 0; convention < CONVENTION_COUNT; convention++)
        if (notations[convention])
            set_notation(json, convention, notations[convention]);
    set_if_any(json, "missing", json_deep_copy(style->rules.missing));
    set_if_any(json, "keep", json_deep_copy(style->rules.keep));
    return json;
}

void style_add_column(json_t *json, const char *name, const struct column_style *column) {
    json_t *own = json_object();
    for (enum convention convention = 0; convention < CONVENTION_COUNT; convention++)
        if (column->notations[convention] != style_notation(json, convention))
            set_notation(own, convention, column->notations[convention]);
    if (column->zone)
        json_object_set_new(own, "utc_offset_seconds",
                            column->zone == ZONE_LOCAL ? json_null()
                                                       : json_integer(column->offset_seconds));
    if (json_object_size(own)) {
        if (!json_object_get(json, "columns"))
            json_object_set_new(json, "columns", json_object());
        json_object_set(json_object_get(json, "columns"), name, own);
    }
    json_decref(own);
}

json_t *table_complete_style(const json_t *style, const json_t *source) {
    const struct table_reader *reader = table_reader_for_source(source);
    if (json_object_get(style, "version") || !reader->style_from_source)
        return json_incref((json_t *)style);
    json_t *complete = json_deep_copy(style);
    json_object_update_new(complete, reader->style_from_source(source));
    return complete;
}

json_t *table_missing_markers(const json_t *style) {
    json_t *usual = json_array();
    for (size_t i = 0; cell_missing_markers[i]; i++)
        if (!*cell_missing_markers[i] ||
            !cell_is_among(cell_missing_markers[i], json_object_get(style, "keep")))
            json_array_append_new(usual, json_string(cell_missing_markers[i]));
    json_t *markers = merge_markers(json_object_get(style, "missing"), usual);
    json_decref(usual);
    return markers;
}
