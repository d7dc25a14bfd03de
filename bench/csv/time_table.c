/* Opens a file as a table with every type inferred, and prints the seconds and the rows.
 *
 *   time-table FILE CACHE_FOLDER */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "data/cache.h"
#include "data/table/reader.h"

int main(int count, char **arguments) {
    if (count != 3) {
        fputs("usage: time-table FILE CACHE_FOLDER\n", stderr);
        return 2;
    }
    struct table_settings *settings = table_settings_new(table_reader_choose(NULL, arguments[1]));
    settings->path = json_string(arguments[1]);
    const struct cache cache = {arguments[2], CACHE_DEFAULT_BYTES};
    const struct opener opener = {file_opener.open, .cache = &cache};
    const struct table_request request = {.infers_others = true};
    struct error error;

    double start = clock_monotonic();
    struct table *table = table_open(settings, "data.train", &request, &opener, &error);
    if (table)
        printf("%.6f %zu\n", clock_monotonic() - start, table->rows);
    else
        fprintf(stderr, "%s\n", error.message);
    int status = table ? 0 : 1;
    table_close(table);
    json_decref(settings->path);
    free(settings);
    return status;
}
