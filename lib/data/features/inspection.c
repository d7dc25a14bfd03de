/* Columns are swapped between rows in the table, before they are encoded, so all that a model
 * derives from one column moves together. Any thread. */
#include "data/features/inspection.h"

#include "base/json.h"
#include "data/features/binding.h"
#include "data/features/encoded_rows.h"
#include "data/features/table_dataset.h"
#include "data/table/cell.h"

enum {
    SHOWN_COLUMNS_MAX = 100,
    SHOWN_BYTES_MAX = 300, /* of a text */
};

static json_t *describe_text(const char *text) {
    size_t size = strnlen(text, SHOWN_BYTES_MAX);
    while ((text[size] & 0xc0) == 0x80)
        size--;
    return size ? json_sprintf("%.*s%s", (int)size, text, text[size] ? "..." : "") : json_null();
}

static json_t *describe_cell(const struct table *table, const struct table_column *column,
                             size_t row) {
    if (column->type == CELL_TEXT)
        return describe_text(table_cell_text(table, column, row));
    const double x = table_number(table, column, row);
    if (isnan(x))
        return json_null();
    if (column->type == CELL_BOOLEAN)
        return json_boolean(x != 0);
    if (column->type == CELL_NUMBER)
        return json_measure(column->wide ? x : number_shorten_float32(x));
    struct value_text room;
    const struct parsed_cell time = cell_from_time(x, ZONE_LOCAL);
    return json_string(cell_spell((struct cell){""}, &time, &room).text);
}

json_t *inspection_describe_example(const struct dataset *dataset, size_t index) {
    const struct encoding *encoding = dataset_table(dataset)->encoding;
    json_t *cells = json_object();
    for (size_t i = 0; i < size_min(encoding->encoder->feature_count, SHOWN_COLUMNS_MAX); i++) {
        const struct table_column *column = encoding->features[i].column;
        json_object_set_new(cells, column->name, describe_cell(encoding->table, column, index));
    }
    return json_pack("{s:o, s:o}", "location", json_text(table_locate(encoding->table, index).text),
                     "cells", cells);
}

json_t *inspection_input_columns(const struct dataset *dataset) {
    const struct encoding *encoding = dataset_table(dataset)->encoding;
    json_t *names = json_array();
    for (size_t i = 0; i < encoding->encoder->feature_count; i++)
        json_array_append_new(names, json_text(encoding->features[i].column->name));
    return names;
}

bool inspection_swap_column(struct encoded_examples *encoded, const struct dataset *dataset,
                            const struct column_swap *swap, struct error *error) {
    const struct encoding *whole = dataset_table(dataset)->encoding;
    struct table *part = table_mix(whole->table, swap->indices, swap->donors, swap->count,
                                   whole->features[swap->column].column);
    return encoded_rows_init(encoded, part, encoding_of_part(whole, part, NULL, error));
}
