/* print-table FILE COLUMN...: prints those columns of each row, as a JSON array of their texts. */
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "data/cache.h"
#include "data/table/reader.h"
#include "data/table/spelled.h"

static bool print_rows(struct spelled_rows *rows, size_t count, size_t columns,
                       struct error *error) {
    for (const struct cell *cells; count > 0; count--) {
        if (!spelled_rows_next(rows, &cells, error))
            return false;
        json_t *row = json_array();
        for (size_t i = 0; i < columns; i++)
            json_array_append_new(row, json_stringn(cells[i].text, cells[i].size));
        (void)json_dumpf(row, stdout, JSON_COMPACT);
        putchar('\n');
        json_decref(row);
    }
    return spelled_rows_finish(rows, error);
}

int main(int count, char **arguments) {
    if (count < 2)
        return 2;
    json_t *names = json_array();
    for (int i = 2; i < count; i++)
        json_array_append_new(names, json_text(arguments[i]));
    struct table_settings *settings = table_settings_new(table_reader_choose(NULL, arguments[1]));
    settings->path = json_text(arguments[1]);
    struct opener opener = file_opener;
    opener.cache = &(struct cache){getenv("XDG_CACHE_HOME")};
    const struct table_request request = {0};
    struct error error;
    struct table *table = table_open(settings, "source", &request, &opener, &error);
    struct spelled_rows *rows =
        table ? spelled_rows_open(settings, "source", &request, &opener, table, names, &error)
              : NULL;
    const bool ok = rows && print_rows(rows, table->rows, json_array_size(names), &error);
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    spelled_rows_close(rows);
    table_close(table);
    json_decref(settings->path);
    free(settings);
    json_decref(names);
    return !ok;
}
