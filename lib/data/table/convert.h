/* Converts the rows that a reader gives into a cache entry of typed cells. files.c and json_rows.c
 * call it. Any thread. */
#pragma once

#include "data/table/reader.h"
#include "data/table/stored.h"

struct table_conversion {
    struct table_input input;
    const struct cache *cache;
    const struct cache_key *key; /* from table_key_make; NULL for cache_in_memory */
    size_t row_limit;            /* for each file, or 0 for all rows */
};

/* `stored` starts zeroed. The caller closes it, even after a failure. */
bool table_convert(const struct table_conversion *conversion, struct stored_table *stored,
                   struct error *error);
