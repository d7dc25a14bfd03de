/* What must hold for a table of any format. */
#include <math.h>

#include "base/memory.h"
#include "data/table/table.h"
#include "support.h"

static struct table *open_table(const char *format, const void *data, size_t size,
                                const struct table_request *request) {
    struct error error = {0};
    json_t *rows = format ? NULL : json_loadb(data, size, 0, NULL);
    struct table *table = rows ? table_from_rows(rows, request, &error)
                               : table_from_bytes(data, size, "input", format, request, &error);
    if (!table)
        fuzz_check_error(&error);
    json_decref(rows);
    return table;
}

static void check_column(const struct table *table, const struct table_column *column,
                         const struct table *again) {
    const struct table_column *twin = table_find(again, column->name);
    assert(twin && twin->type == column->type);
    size_t missing = 0;
    for (size_t row = 0; row < table->rows; row++) {
        if (column->type == CELL_TEXT) {
            uint32_t code = table_code(table, column, row);
            json_t *word = json_string(table_category(table, column, code));
            assert(word && code == table_code(again, twin, row));
            json_decref(word);
            missing += code == 0;
        } else {
            double x = table_number(table, column, row), y = table_number(again, twin, row);
            assert(!isinf(x) && (x == y || (isnan(x) && isnan(y))));
            missing += isnan(x) != 0;
        }
    }
    assert(missing == column->missing);
}

/* Asking for the types that were inferred gives the same cells, which the cache relies on. */
void fuzz_table(const char *format, const void *data, size_t size) {
    struct table *table =
        open_table(format, data, size, &(struct table_request){.infers_others = true});
    if (!table)
        return;
    struct column_request *columns = memory_new(table->column_count, sizeof *columns);
    for (size_t i = 0; i < table->column_count; i++)
        columns[i] = (struct column_request){table->columns[i].name, table->columns[i].type};
    struct table *again =
        open_table(format, data, size, &(struct table_request){columns, table->column_count});
    assert(again && again->rows == table->rows && *table_locate(table, table->rows - 1).text);
    for (size_t i = 0; i < table->column_count; i++)
        if (table->columns[i].type != CELL_IGNORED)
            check_column(table, &table->columns[i], again);
    table_close(again);
    table_close(table);
    free(columns);
}
