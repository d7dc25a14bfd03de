/* The footer of a Parquet file: its columns, and where each row group has their chunks. The row
 * groups are parsed one at a time, as they are read. One thread at a time. */
#pragma once

#include "base/buffer.h"
#include "data/parquet/schema.h"

/* The values of one column in one row group. */
struct column_chunk {
    uint64_t offset; /* of its first page */
    uint64_t codec;
    bool is_encrypted, is_elsewhere;
};

/* Set the first three members, and zero the rest. */
struct parquet_footer {
    int fd;
    const char *name;
    uint64_t file_bytes;

    struct parquet_column *columns;
    size_t column_count;
    size_t groups_left;

    /* Of the row group that was read last. */
    uint64_t rows;
    struct column_chunk *chunks; /* by column; zeroed for a nested one */

    /* Private. */
    struct buffer bytes;
    struct byte_cursor groups;
    size_t chunk_count;
};

/* It needs parquet_footer_done even if it fails. That does not close the file. */
bool parquet_footer_read(struct parquet_footer *footer, struct error *error);
void parquet_footer_done(struct parquet_footer *footer);

/* Only while there are groups left. */
bool parquet_footer_next_group(struct parquet_footer *footer, struct error *error);

/* Sets the error for a file in which `part` is not as the format has it. */
void parquet_set_damaged(struct error *error, const char *name, const char *part);
#define fail_parquet(...) (parquet_set_damaged(__VA_ARGS__), false)
