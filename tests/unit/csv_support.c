/* Helpers for the tests of the table readers. */
#include "csv_support.h"

#include <math.h>
#include <stdio.h>
#include <zlib.h>

const struct table_request infer_all = {.infers_others = true};

void save_text(const char *path, const char *text) {
    save_file(path, text, strlen(text));
}

void save_gzip(const char *path, const void *data, size_t size) {
    gzFile file = gzopen(path, "wb1");
    cr_assert(file && gzwrite(file, data, (unsigned)size) == (int)size && gzclose(file) == Z_OK);
}

struct table *open_with_reader(const struct table_reader *reader, const char *source,
                               const struct table_request *request, struct error *error) {
    static const struct cache cache = {"cache", CACHE_DEFAULT_BYTES};
    const struct opener opener = {file_opener.open, .cache = &cache};
    json_t *object = parse_json("%s", source);
    struct table_settings *settings = table_settings_new(reader);
    struct table *table = NULL;
    if (keys_read(object, "data.train", &(struct key_set){reader->keys, settings}, 1, error))
        table = table_open(settings, "data.train", request, &opener, error);
    free(settings);
    json_decref(object);
    return table;
}

struct table *open_source(const char *source, const struct table_request *request,
                          struct error *error) {
    return open_with_reader(&csv_reader, source, request, error);
}

static void print_cell(FILE *out, const struct table *table, const struct table_column *column,
                       size_t row) {
    if (column->type == CELL_TEXT) {
        uint32_t code = table_code(table, column, row);
        fputs(code ? table_category(table, column, code) : "_", out);
    } else if (isnan(table_number(table, column, row))) {
        fputs("_", out);
    } else {
        fprintf(out, "%.*g", column->wide ? 16 : 8, table_number(table, column, row));
    }
}

char *table_text(const struct table *table) {
    static const char *const types[] = {"", "number", "boolean", "date", "text"};
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    for (size_t i = 0; i < table->column_count; i++) {
        const struct table_column *column = &table->columns[i];
        if (column->type == CELL_IGNORED)
            continue;
        fprintf(out, "%s%s:%s", ftell(out) ? " " : "", column->name, types[column->type]);
        for (size_t row = 0; row < table->rows; row++) {
            fputc(row ? '|' : '=', out);
            print_cell(out, table, column, row);
        }
    }
    fclose(out);
    return text;
}

void expect_cells(struct table *table, const struct error *error, const char *cells) {
    cr_assert_not_null(table, "%s, instead of %s", error->message, cells);
    char *text = table_text(table);
    cr_expect(strcmp(text, cells) == 0, "got %.300s, instead of %.300s", text, cells);
    free(text);
    table_close(table);
}
