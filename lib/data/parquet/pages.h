/* The pages of a column chunk, read from the file and unpacked one at a time. */
#pragma once

#include "data/parquet/footer.h"

enum {
    PAGE_MIB_MAX = 512,  /* packed or unpacked */
    PAGES_MIB_MAX = 2048 /* in memory at once, over all of a file's columns */
};

/* What the columns of one file share. Set `footer`, and zero the rest. */
struct page_source {
    const struct parquet_footer *footer;
    struct buffer packed;
    size_t held_bytes;
};

/* As buffer_reserve, within the limit for all pages. */
bool pages_reserve(struct page_source *source, struct buffer *buffer, size_t size,
                   struct error *error);

struct parquet_page {
    bool is_dictionary;
    uint64_t count; /* of its values, with the missing ones */
    uint64_t encoding;
    struct byte_cursor levels; /* as runs; empty for a column that is not optional */
    struct byte_cursor values;
};

/* Reads the next page of data or of a dictionary into `room`, and advances the chunk's offset. It
 * checks the page's checksum, if that has one. */
bool pages_read(struct parquet_page *page, struct buffer *room, struct page_source *source,
                struct column_chunk *chunk, bool is_optional, struct error *error);
