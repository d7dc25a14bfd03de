/* Fetching rows that lie anywhere in a large array before they are needed. */
#pragma once

#include "base/memory.h"

/* How many rows to stay ahead by: about as many lines as a core can wait for at once. */
static inline size_t prefetch_distance(size_t row_bytes) {
    return size_div_up(24, size_div_up(row_bytes, CACHE_LINE));
}

/* Inlined by force: GCC may find that it has no effect, and drop the calls. */
static inline __attribute__((always_inline)) void prefetch(const void *row, size_t bytes) {
    for (size_t i = 0; i < bytes; i += CACHE_LINE)
        __builtin_prefetch((const char *)row + i);
    __builtin_prefetch((const char *)row + bytes - 1);
}
