/* Turns Parquet's values into the cells of a table, by their logical types. Any thread. */
#pragma once

#include "base/buffer.h"
#include "base/file.h"
#include "data/parquet/schema.h"
#include "data/table/cell.h"
#include "data/table/table.h"

/* The type that a table_file states for the column. */
enum cell_type parquet_cell_type(const struct parquet_column *column);

/* The most text, without its zero, that a value of `size` bytes can have. */
size_t parquet_text_bytes(size_t size);

/* `value` is as values_next gives it. The cell's text, if it has any, is written to `room`, which
 * has parquet_text_bytes for it. Returns NULL, or else what is wrong with the value. */
const char *parquet_to_cell(struct cell *cell, struct parsed_cell *parsed, char *room,
                            struct chunk value, const struct parquet_column *column,
                            const struct cell_rules *rules);
