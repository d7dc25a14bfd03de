/* Packed sequences. A layer need not compute a position on which no result depends, so its output
 * may hold only some positions of each row, laid end to end. Which ones follows from the batch's
 * ids and labels. Ids themselves always stay padded. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The positions that a value holds. Each of these is within the one before it. */
enum coverage {
    COVERS_ALL,      /* padding too, so the value is not packed */
    COVERS_NEEDED,   /* those that a result reads, and those that attention lets them see */
    COVERS_LABELLED, /* those that a loss over tokens counts */
    COVERAGE_COUNT,
};

/* Where the positions of one coverage lie, for one batch. */
struct packing {
    size_t length; /* the positions of a padded row */
    /* Both are NULL if nothing is left out. */
    const size_t *starts; /* by row, and one past the last: its first position */
    const size_t *places; /* by position: row * length + its index in the padded row */
};

static inline size_t packing_start(const struct packing *packing, size_t row) {
    return packing->starts ? packing->starts[row] : row * packing->length;
}

/* How many positions `rows` rows have, from `first_row` on. */
static inline size_t packing_count(const struct packing *packing, size_t first_row, size_t rows) {
    return packing_start(packing, first_row + rows) - packing_start(packing, first_row);
}

static inline size_t packing_place(const struct packing *packing, size_t position) {
    return packing->places ? packing->places[position] : position;
}
