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

/* Zeroed when it is empty. */
struct category_counts {
    struct category_count *categories; /* in the order of their first appearance */
    size_t size, capacity;
    struct arena memory;
};

/* Borrows `text`. */
bool category_counts_add(struct category_counts *counts, const char *text, size_t length,
                         size_t count, struct error *error);

/* Puts the commonest categories first, and equals as they appeared. Nothing can be added
 * afterwards. */
void category_counts_sort(struct category_counts *counts);

void category_counts_done(struct category_counts *counts);
