/* The row of JSON lines in the table of readers. Writers leave out the members that are null, so
 * any line may bring a new column. All files are therefore read for their columns first, once in
 * a conversion. See table/reader.h for each operation. */
#include "data/table/reader.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/jsonl/json_lines.h"
#include "data/table/names.h"

#define LINE_HINT "each line is one whole object, with a member for each column"

struct open_jsonl {
    struct table_file file;
    const struct table_input *input;
    struct json_lines lines;
    const json_t *members; /* the name of each column as the file has it */
    size_t column_count;
    enum cell_type *types;
    struct buffer *texts;
    struct cell *cells;
    struct parsed_cell *parsed;
};

static const struct key jsonl_keys[] = {
    {TABLE_KEY_PATH("a file of JSON lines, a list of them, or a folder of them")},
    {TABLE_KEY_DECIMAL},
    {TABLE_KEY_DATE_ORDER},
    {TABLE_KEY_MISSING},
    {TABLE_KEY_KEEP},
    {0},
};

/* Finding the columns */

static bool is_nested(const json_t *value) {
    return json_is_array(value) || json_is_object(value);
}

/* A new member goes after the one before it in its line, so the columns have the writer's order. */
static void add_member(json_t *members, const char *name, const char *before) {
    size_t at = before ? json_array_size(members) : 0;
    while (at > 0 && strcmp(names_at(members, at - 1), before) != 0)
        at--;
    json_array_insert_new(members, at, json_string(name));
}

/* `nested` says of each of the members whether a line has had a list or an object in it. */
static bool add_members(json_t *members, json_t *nested, json_t *object) {
    const char *name, *before = NULL;
    const json_t *value;
    json_object_foreach(object, name, value) {
        const bool is_new = !json_object_get(nested, name);
        if (is_new && json_array_size(members) == TABLE_COLUMNS_MAX)
            return false;
        if (is_new)
            add_member(members, name, before);
        if (is_new || is_nested(value))
            json_object_set_new(nested, name, json_boolean(is_nested(value)));
        before = name;
    }
    return true;
}

static bool add_members_of_file(json_t *members, json_t *nested, const struct table_input *input,
                                size_t index, struct error *error) {
    struct json_lines lines;
    bool ok = json_lines_open(&lines, input, index, LINE_HINT, error);
    while (ok && (ok = json_lines_next(&lines, error)) && lines.object)
        ok = add_members(members, nested, lines.object) ||
             fail(error, ERROR_BAD_DATA, "%s has more than %d columns",
                  origin_file(&input->origin, index), TABLE_COLUMNS_MAX);
    json_lines_close(&lines);
    return ok;
}

/* Gives the input's findings the "members" and "nested" of all files, as add_members fills them. */
static bool find_columns(const struct table_input *input, struct error *error) {
    json_t *members = json_array(), *nested = json_object();
    json_object_set_new(input->findings, "members", members);
    json_object_set_new(input->findings, "nested", nested);
    for (size_t i = 0; i < origin_file_count(&input->origin); i++)
        if (!add_members_of_file(members, nested, input, i, error))
            return false;
    return json_array_size(members) ||
           fail(error, ERROR_BAD_DATA, "%s has no rows", origin_file(&input->origin, 0));
}

/* Reading */

static void jsonl_close(struct table_file *file) {
    struct open_jsonl *self = OWNER_OF(file, struct open_jsonl, file);
    for (size_t i = 0; i < self->column_count; i++)
        buffer_done(&self->texts[i]);
    free(self->types);
    free(self->texts);
    free(self->cells);
    free(self->parsed);
    json_decref(file->names);
    json_lines_close(&self->lines);
    free(self);
}

static struct table_file *jsonl_open(const struct table_input *input, size_t index,
                                     struct error *error) {
    if (json_object_size(input->findings) == 0 && !find_columns(input, error))
        return NULL;
    const json_t *members = json_object_get(input->findings, "members");
    const json_t *nested = json_object_get(input->findings, "nested");
    const size_t count = json_array_size(members);
    struct open_jsonl *self = memory_new(1, sizeof *self);
    *self = (struct open_jsonl){.file.names = names_from_texts(members),
                                .input = input,
                                .members = members,
                                .column_count = count,
                                .types = memory_new(count, sizeof *self->types),
                                .texts = memory_new(count, sizeof *self->texts),
                                .cells = memory_new(count, sizeof *self->cells),
                                .parsed = memory_new(count, sizeof *self->parsed)};
    self->file.types = self->types;
    for (size_t i = 0; i < count; i++)
        if (json_is_true(json_object_get(nested, names_at(members, i))))
            self->types[i] = CELL_IGNORED;
    if (json_lines_open(&self->lines, input, index, LINE_HINT, error))
        return &self->file;
    jsonl_close(&self->file);
    return NULL;
}

static bool read_cell(struct open_jsonl *self, size_t column, const json_t *value,
                      struct error *error) {
    struct cell *cell = &self->cells[column];
    struct parsed_cell *parsed = &self->parsed[column];
    struct buffer *text = &self->texts[column];
    *cell = cell_from_nothing(parsed);
    text->size = 0;
    if (json_is_string(value)) {
        if (!buffer_append(text, json_string_value(value), json_string_length(value), error))
            return false;
        *cell = cell_from_string((struct cell){text->bytes, text->size}, &self->input->style->rules,
                                 parsed);
    } else if (json_is_integer(value)) {
        if (!buffer_reserve(text, sizeof(struct value_text), error))
            return false;
        text_format(text->bytes, text->capacity, "%" JSON_INTEGER_FORMAT,
                    json_integer_value(value));
        *cell = cell_over(text->bytes);
        cell_parse(*cell, &self->input->style->rules, parsed);
    } else if (json_is_real(value)) {
        *parsed = cell_from_number(json_real_value(value));
    } else if (json_is_boolean(value)) {
        *parsed = cell_from_boolean(json_is_true(value));
    } else if (is_nested(value)) {
        parsed->kind = KIND_NESTED;
    }
    return true;
}

static bool jsonl_read_row(struct table_file *file, struct table_row *row, struct error *error) {
    struct open_jsonl *self = OWNER_OF(file, struct open_jsonl, file);
    *row = (struct table_row){0};
    if (!json_lines_next(&self->lines, error))
        return false;
    const json_t *object = self->lines.object;
    for (size_t i = 0; object && i < self->column_count; i++) {
        const json_t *value =
            file->is_wanted[i] ? json_object_get(object, names_at(self->members, i)) : NULL;
        if (!read_cell(self, i, value, error))
            return false;
    }
    *row = (struct table_row){self->lines.line, object ? self->cells : NULL, self->parsed};
    return true;
}

static bool jsonl_finish(struct table_file *file, struct file_summary *summary,
                         struct error *error) {
    (void)error;
    summary->fingerprint = json_lines_fingerprint(&OWNER_OF(file, struct open_jsonl, file)->lines);
    summary->decimal_hint = DECIMAL_HINT_POINT;
    return true;
}

const struct table_reader jsonl_reader = {
    .name = "jsonl",
    .suffixes = (const char *const[]){".jsonl", ".jsonl.gz", ".ndjson", ".ndjson.gz", ".json",
                                      ".json.gz", NULL},
    .row_noun = "line",
    .keys = jsonl_keys,
    .settings_size = sizeof(struct table_settings),
    .check_settings = table_settings_check,
    .refine_schema = table_settings_refine_schema,
    .describe_settings = table_input_describe,
    .open = jsonl_open,
    .read_row = jsonl_read_row,
    .finish = jsonl_finish,
    .close = jsonl_close,
};
