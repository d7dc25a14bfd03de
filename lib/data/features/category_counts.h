/* How often each word of a column, or each item of its lists, occurs. The texts stay in the table.
 * One thread at a time. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

struct word_count {
    const char *text; /* which need not end with a NUL */
    uint32_t length, order;
    size_t count;
};

/* Zeroed when it is empty. */
struct word_counts {
    struct word_count *words; /* in the order of their first appearance */
    size_t size, capacity;
    struct arena memory;
};

/* Borrows `text`. */
bool word_counts_add(struct word_counts *counts, const char *text, size_t length, size_t count,
                     struct error *error);

/* Puts the commonest words first, and equals as they appeared. Nothing can be added afterwards. */
void word_counts_sort(struct word_counts *counts);

void word_counts_done(struct word_counts *counts);
