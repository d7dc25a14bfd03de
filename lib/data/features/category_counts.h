/* How often each category of a column, or each item of its lists, occurs. The texts stay in the
 * table. One thread at a time. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

struct category_count {
    const char *text; /* which need not end with a NUL */
    uint32_t length, order;
    size_t count;
};

/* A zeroed struct is empty. */
struct category_counts {
    struct category_count *categories; /* in the order of their first appearance */
    size_t size, capacity;
    struct arena memory;
};

/* Borrows `text`. */
bool category_counts_add(struct category_counts *counts, const char *text, size_t length,
                         size_t count, struct error *error);

/* Sorts by descending count, with ties in order of first appearance. Nothing can be added
 * afterwards. */
void category_counts_sort(struct category_counts *counts);

void category_counts_done(struct category_counts *counts);
