/* The training rows, grouped by the leaf of the growing tree that they are in. Within a group they
 * stay in ascending order, whatever the number of threads. */
#pragma once

#include "base/partition.h"
#include "base/team.h"

/* Rows pass if their byte in `column` is from `low` to `high`. */
struct bin_test {
    const uint8_t *column;
    uint8_t low, high;
};

/* A group that is to be divided. It keeps the rows that fail, and the others go to `passed`. */
struct row_division {
    struct slice *rows, *passed;
};

struct leaf_rows {
    uint32_t *order; /* each group is a slice of this */
    uint32_t *spare;
    struct row_piece *pieces;
    size_t threads;
};

/* For up to `divisions` groups at once. */
void leaf_rows_place(struct leaf_rows *groups, size_t rows, size_t divisions, size_t threads,
                     struct arena_layout *layout);

void leaf_rows_divide(const struct leaf_rows *groups, const struct row_division *divisions,
                      size_t count, struct bin_test test, struct team *team);
