/* Messages about rows and cells. Any thread. */
#include "data/table/origin.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "base/keys.h"
#include "base/text.h"

size_t origin_file_count(const struct table_origin *origin) {
    return origin->files ? json_array_size(origin->files) : 1;
}

const char *origin_file(const struct table_origin *origin, size_t file) {
    return origin->files ? json_string_value(json_array_get(origin->files, file)) : "rows";
}

struct path origin_locate(const struct table_origin *origin, struct row_place place,
                          const char *column) {
    struct path where = path_format("%s", origin_file(origin, place.file));
    bool has_line = place.line != PLACE_ANYWHERE.line;
    if (has_line && origin->files)
        text_append(where.text, sizeof where.text, ", %s %zu", origin->row_noun, place.line);
    else if (has_line)
        text_append(where.text, sizeof where.text, "[%zu]", place.line);
    if (column)
        text_append(where.text, sizeof where.text, origin->files ? ", column \"%s\"" : ".%s",
                    column);
    return where;
}

void origin_set_error(const struct table_origin *origin, struct row_place place, const char *column,
                      struct error *error, const char *format, ...) {
    char text[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    struct path where = origin_locate(origin, place, column);
    error_set(error, ERROR_BAD_DATA, "%s: %s", where.text, text);
    if (!origin->files)
        text_format(error->param, sizeof error->param, "%s", where.text);
}

void origin_blame(const struct table_origin *origin, const char *setting, struct error *error,
                  const char *hint_format, ...) {
    if (!origin->path)
        return;
    error_locate(error, origin->path, setting);
    va_list arguments;
    va_start(arguments, hint_format);
    vsnprintf(error->hint, sizeof error->hint, hint_format, arguments);
    va_end(arguments);
}

void origin_blame_cell(const struct table_origin *origin, const char *column, struct error *error) {
    if (!origin->path)
        return;
    const char *data = strstr(origin->path, "data."); /* a stage's comes after a prefix */
    struct key_path columns =
        key_path("%.*sdata.columns", data ? (int)(data - origin->path) : 0, origin->path);
    error_locate(error, columns.text, "");
    error_set_hint(error,
                   "correct the cell; or add its text to %s.missing; or make \"%.60s\" "
                   "\"categorical\" or \"ignore\" in %s",
                   origin->path, column, columns.text);
}

bool origin_check_stop(const struct table_origin *origin, size_t file, const atomic_bool *stop,
                       struct error *error) {
    return !stop || !atomic_load(stop) ||
           fail(error, ERROR_STOPPED, "stopped while reading %s", origin_file(origin, file));
}

json_t *note_new(struct row_place place, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return json_pack("[IIo]", (json_int_t)place.file, (json_int_t)place.line, json_text(text));
}

json_t *note_of_totals(struct row_place place, bool is_kept) {
    return note_new(place, "%s",
                    is_kept
                        ? "this looks like a row of totals, and has a prediction like any other row"
                        : "this row of totals is left out");
}

void notes_to_warnings(const json_t *notes, const struct table_origin *origin, const char *column,
                       json_t *warnings) {
    for (size_t i = 0; i < json_array_size(notes); i++) {
        const json_t *note = json_array_get(notes, i);
        struct row_place place = {(size_t)json_integer_value(json_array_get(note, 0)),
                                  (size_t)json_integer_value(json_array_get(note, 1))};
        struct path text = path_format("%s: %s", origin_locate(origin, place, column).text,
                                       json_string_value(json_array_get(note, 2)));
        json_array_append_new(warnings, json_text(text.text));
    }
}
