/* One field of every example, in memory. Bytes stay bytes until they are read, which keeps images
 * at a quarter of the size; everything else is held as float32. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

struct column {
    size_t rows, width;
    bool bytes; /* uint8 elements, to be multiplied by `scale`; otherwise finished floats */
    float scale;
    struct arena memory; /* empty until column_allocate */
};

/* SIZE_MAX if it overflows. */
size_t column_size_bytes(const struct column *column);

/* Does nothing the second time. `what` is as for arena_init. */
bool column_allocate(struct column *column, const char *what, struct error *error);
void column_done(struct column *column);

/* The element at a row-major index. */
float column_value(const struct column *column, size_t index);

/* In a column of width 1, the first row that is not a whole number below `classes`, or `rows`. */
size_t column_find_non_class(const struct column *column, size_t classes);

/* In a column of width 1, one more than its largest value if all are class ids, or else 0. */
size_t column_count_classes(const struct column *column);

/* out[count, width] = the rows `indices`. */
void column_gather(const struct column *column, const size_t *indices, size_t count, float *out);

/* A hash of the layout and the elements, which continues from `seed`. */
uint64_t column_hash(const struct column *column, uint64_t seed);

/* Starts to fetch rows, unless they would crowd the nearest cache. */
void column_foresee(const struct column *column, const size_t *indices, size_t count);
