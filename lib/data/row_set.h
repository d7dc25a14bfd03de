/* An ordered set of a table's rows, such as the held-out ones. It takes little more than a bit for
 * each row of the table. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

struct row_set {
    size_t rows, count; /* of the table, and in the set */
    uint64_t *bits;
    size_t *before; /* how many are in the set before each block of bits */
    struct arena memory;
};

/* Empty at first. After its last change it must be sealed, and then any thread may read it. */
bool row_set_init(struct row_set *set, size_t rows, struct error *error);
void row_set_seal(struct row_set *set);
void row_set_done(struct row_set *set);

static inline bool row_set_has(const struct row_set *set, size_t row) {
    return set->bits[row / 64] >> row % 64 & 1;
}

/* Adds a row that is not in the set, or removes one that is. */
static inline void row_set_toggle(struct row_set *set, size_t row) {
    set->bits[row / 64] ^= (uint64_t)1 << row % 64;
}

static inline void row_set_put(struct row_set *set, size_t row, bool member) {
    if (row_set_has(set, row) != member)
        row_set_toggle(set, row);
}

/* `other` is of the same table. */
void row_set_add_all(struct row_set *set, const struct row_set *other);
void row_set_invert(struct row_set *set);

/* The row that has `index` others before it. */
size_t row_set_at(const struct row_set *set, size_t index);

/* Returns row `index` of a sample of `count` rows, at most all of the set. The sample is spread
 * over the whole set, and does not follow any period in it. */
size_t row_set_spread(const struct row_set *set, size_t index, size_t count);
