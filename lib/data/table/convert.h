/* Converts rows, wherever they come from, into a cache entry. One thread at a time. */
#pragma once

#include "data/table/scan.h"
#include "data/table/stored.h"

struct table_conversion {
    struct table_origin origin;
    const struct csv_settings *settings;
    const struct table_request *request;
    const struct cache *cache;
    const struct table_style *style;
    const json_t *names; /* of the columns */
    bool lacks_header;   /* they look like a row */
    size_t row_limit;    /* for each file, or 0 */

    /* Gives every row to the pass, and tells its survey where each file ends. `wants` has what the
     * request asks of each column. */
    bool (*feed)(void *context, struct table_scan *scan, const struct column_want *wants,
                 struct error *error);
    /* May be NULL. The last word before the entry is added to the cache. */
    bool (*confirm)(void *context, struct error *error);
    void *context;
    struct cache_key key;
};

/* The caller closes `stored`, even after a failure. */
bool convert(const struct table_conversion *conversion, struct stored_table *stored,
             struct error *error);
