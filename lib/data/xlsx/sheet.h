/* The rows of one worksheet, as typed cells. It streams, and holds a single row. One thread at a
 * time. */
#pragma once

#include "data/table/reader.h"
#include "data/xlsx/workbook.h"
#include "data/xlsx/xml_part.h"

/* A cell that has a value. */
struct sheet_cell {
    size_t column; /* from 0 */
    size_t text_offset, text_size;
    struct parsed_cell parsed;
    bool lacks_result; /* a formula that has never been calculated */
};

/* It starts zeroed. The columns of its cells ascend. */
struct sheet_row {
    size_t number; /* from 1 */
    size_t count;  /* 0 after the last row */
    struct buffer cells, texts;
};

static inline const struct sheet_cell *sheet_row_at(const struct sheet_row *row, size_t index) {
    return (const struct sheet_cell *)row->cells.bytes + index;
}

static inline struct cell sheet_row_text(const struct sheet_row *row, size_t index) {
    const struct sheet_cell *cell = sheet_row_at(row, index);
    return (struct cell){row->texts.bytes + cell->text_offset, cell->text_size};
}

void sheet_row_done(struct sheet_row *row);

struct sheet;

/* Borrows the workbook and the input, whose file number `file` it is. */
struct sheet *sheet_open(const struct workbook *workbook, const char *part,
                         const struct table_input *input, size_t file, struct error *error);
void sheet_close(struct sheet *sheet);

/* Overwrites `row` with the next that has any value. */
bool sheet_read(struct sheet *sheet, struct sheet_row *row, struct error *error);

/* Once all rows are read: the first range of merged cells that spans several rows, or "". */
const char *sheet_merged_rows(const struct sheet *sheet);

/* A column's letters, such as "AB". */
struct value_text sheet_column_name(size_t column);
