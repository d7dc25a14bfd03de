/* Parquet's row in the table of readers. It reads the wanted columns side by side, a page of each
 * at a time, so its memory does not grow with the rows. See table/reader.h for each operation. */
#include "data/table/reader.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "data/parquet/cells.h"
#include "data/parquet/column_reader.h"
#include "data/table/names.h"

#define ROWS_MAX UINT64_C(4000000000) /* in a file; a few bytes can stand for any number */

struct open_parquet {
    struct table_file file;
    const struct table_input *input;
    size_t index;
    struct parquet_footer footer;
    struct page_source source;
    uint64_t row, group_end;
    json_t *notes;

    /* By column. */
    struct column_reader *readers;
    enum cell_type *types;
    struct cell *cells;
    struct parsed_cell *parsed;
};

static const struct key parquet_keys[] = {
    {TABLE_KEY_PATH("a Parquet file, a list of them, or a folder of them")},
    {TABLE_KEY_DECIMAL},
    {TABLE_KEY_DATE_ORDER},
    {TABLE_KEY_MISSING},
    {TABLE_KEY_KEEP},
    {0},
};

static void parquet_close(struct table_file *file) {
    struct open_parquet *self = OWNER_OF(file, struct open_parquet, file);
    for (size_t i = 0; self->readers && i < self->footer.column_count; i++)
        column_reader_done(&self->readers[i]);
    free(self->readers);
    free(self->types);
    free(self->cells);
    free(self->parsed);
    json_decref(file->names);
    json_decref(self->notes);
    buffer_done(&self->source.packed);
    parquet_footer_done(&self->footer);
    close(self->footer.fd);
    free(self);
}

static struct path name_of(const struct parquet_column *column) {
    return path_format("%.*s", (int)bytes_left(&column->name), (const char *)column->name.at);
}

/* pandas stores an index that has no name last, as "__index_level_0__". Its row numbers say nothing
 * of the rows. Any other such index gets no name, as in pandas' CSV files. */
static json_t *list_names(struct open_parquet *self) {
    const struct parquet_footer *footer = &self->footer;
    json_t *texts = json_array();
    for (size_t i = 0; i < footer->column_count; i++) {
        const struct parquet_column *column = &footer->columns[i];
        const bool is_index = strcmp(name_of(column).text, "__index_level_0__") == 0;
        if (is_index && i && i + 1 == footer->column_count && column->physical == PHYSICAL_INT64 &&
            !column->logical)
            json_array_append_new(self->notes,
                                  note_new(PLACE_ANYWHERE, "pandas' unnamed index is left out"));
        else
            json_array_append_new(texts, json_text(is_index ? "" : name_of(column).text));
    }
    json_t *names = names_from_texts(texts);
    json_decref(texts);
    return names;
}

static struct table_file *parquet_open(const struct table_input *input, size_t index,
                                       struct error *error) {
    struct parquet_footer footer = {.name = origin_file(&input->origin, index)};
    if (!table_input_open(input, index, &footer.fd, &footer.file_bytes, error))
        return NULL;
    struct open_parquet *self = memory_new(1, sizeof *self);
    *self = (struct open_parquet){.input = input,
                                  .index = index,
                                  .footer = footer,
                                  .source = {&self->footer},
                                  .notes = json_array()};
    if (!parquet_footer_read(&self->footer, error)) {
        parquet_close(&self->file);
        return NULL;
    }
    const size_t count = self->footer.column_count;
    self->readers = memory_new(count, sizeof *self->readers);
    self->file.types = self->types = memory_new(count, sizeof *self->types);
    self->cells = memory_new(count, sizeof *self->cells);
    self->parsed = memory_new(count, sizeof *self->parsed);
    for (size_t i = 0; i < count; i++) {
        const struct parquet_column *column = &self->footer.columns[i];
        self->readers[i] = (struct column_reader){column, &self->source, &input->style->rules};
        self->types[i] = parquet_cell_type(column);
        self->cells[i] = cell_from_nothing(&self->parsed[i]);
    }
    self->file.names = list_names(self);
    return &self->file;
}

static bool start_group(struct open_parquet *self, struct error *error) {
    struct parquet_footer *footer = &self->footer;
    if (!parquet_footer_next_group(footer, error))
        return false;
    if (footer->rows > ROWS_MAX - self->row)
        return fail(error, ERROR_BAD_DATA, "%s has more than the limit of %zu rows", footer->name,
                    (size_t)ROWS_MAX);
    self->group_end = self->row + footer->rows;
    for (size_t i = 0; i < footer->column_count; i++)
        column_reader_start(&self->readers[i], footer->chunks[i]);
    return true;
}

static bool read_cell(struct open_parquet *self, size_t column, struct error *error) {
    struct column_reader *reader = &self->readers[column];
    if (reader->column->is_nested) {
        self->parsed[column].kind = KIND_NESTED;
        return true;
    }
    if (column_reader_next(reader, &self->cells[column], &self->parsed[column], error))
        return true;
    if (reader->fault)
        origin_set_error(&self->input->origin, (struct row_place){self->index, self->row},
                         names_at(self->file.names, column), error, "%s", reader->fault);
    return false;
}

static bool parquet_read_row(struct table_file *file, struct table_row *row, struct error *error) {
    struct open_parquet *self = OWNER_OF(file, struct open_parquet, file);
    *row = (struct table_row){0};
    while (self->row == self->group_end) {
        if (self->footer.groups_left == 0)
            return true;
        if (!start_group(self, error))
            return false;
    }
    self->row++;
    for (size_t i = 0, count = json_array_size(file->names); i < count; i++)
        if (file->is_wanted[i] && !read_cell(self, i, error))
            return false;
    *row = (struct table_row){self->row, self->cells, self->parsed};
    return true;
}

static bool parquet_finish(struct table_file *file, struct file_summary *summary,
                           struct error *error) {
    const struct open_parquet *self = OWNER_OF(file, struct open_parquet, file);
    summary->notes = self->index == 0 ? self->notes : NULL;
    summary->decimal_hint = DECIMAL_HINT_POINT;
    return self->row < self->group_end || self->footer.groups_left ||
           table_input_fingerprint(self->input, self->index, &summary->fingerprint, error);
}

const struct table_reader parquet_reader = {
    .name = "parquet",
    .suffixes = (const char *const[]){".parquet", ".parquet.gzip", ".parq", ".pq", NULL},
    .magic = "PAR1",
    .row_noun = "row",
    .keys = parquet_keys,
    .settings_size = sizeof(struct table_settings),
    .check_settings = table_settings_check,
    .refine_schema = table_settings_refine_schema,
    .describe_settings = table_input_describe,
    .open = parquet_open,
    .read_row = parquet_read_row,
    .finish = parquet_finish,
    .close = parquet_close,
};
