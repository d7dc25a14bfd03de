/* Prefetching for code that visits the rows of a large array in no particular order. */
#pragma once

#include "base/memory.h"

/* How many rows ahead to prefetch. On Zen 5, 64 cache lines measured a fifth faster than 24. */
static inline size_t prefetch_distance(size_t row_bytes) {
    return size_div_up(64, size_div_up(row_bytes, CACHE_LINE));
}

/* Prefetches into the second-level cache, which can wait for more lines at once than the first. It
 * is inlined by force, since GCC may otherwise find that it has no effect, and drop the calls. */
static inline __attribute__((always_inline)) void prefetch(const void *row, size_t bytes) {
    for (size_t i = 0; i < bytes; i += CACHE_LINE)
        __builtin_prefetch((const char *)row + i, 0, 1);
    if (bytes % CACHE_LINE) /* then it may start anywhere in a line */
        __builtin_prefetch((const char *)row + bytes - 1, 0, 1);
}
