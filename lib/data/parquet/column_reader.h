/* Reads the cells of one flat column, a row at a time. It holds one page, and the chunk's
 * dictionary. One thread at a time. */
#pragma once

#include "data/parquet/encodings.h"
#include "data/parquet/pages.h"
#include "data/table/cell.h"

/* Set the first three members, which it borrows, and zero the rest. */
struct column_reader {
    const struct parquet_column *column;
    struct page_source *source;
    const struct cell_rules *rules;

    /* After a failure: what is wrong with the cell, or NULL if the error has been set. */
    const char *fault;

    /* Private. */
    struct column_chunk chunk;
    struct buffer page, text;
    uint64_t left; /* in the page */
    struct run_decoder levels, indices;
    bool has_indices;
    uint64_t next_index;
    struct value_decoder values;
    struct buffer entries, entry_texts; /* of the dictionary */
    size_t entry_count, entry_bytes;
};

void column_reader_start(struct column_reader *reader, struct column_chunk chunk);
void column_reader_done(struct column_reader *reader);

/* The cell's text is valid until the next call. */
bool column_reader_next(struct column_reader *reader, struct cell *cell, struct parsed_cell *parsed,
                        struct error *error);
