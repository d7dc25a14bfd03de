/* One field of every example, in memory. Bytes stay bytes until they are read, which keeps images
 * at a quarter of the size; everything else is held as float32. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/memory.h"

struct column {
    size_t rows, width;
    bool bytes; /* uint8 elements, to be multiplied by `scale`; otherwise finished floats */
    float scale;
    struct arena memory; /* empty until column_allocate */
};

/* Returns SIZE_MAX if the size overflows. */
size_t column_size_bytes(const struct column *column);

/* Does nothing the second time. `what` is as for arena_init. */
bool column_allocate(struct column *column, const char *what, struct error *error);
void column_done(struct column *column);

/* The element at a row-major index. */
static inline float column_value(const struct column *column, size_t index) {
    return column->bytes ? (float)column->memory.base[index] * column->scale
                         : ((const float *)column->memory.base)[index];
}

/* Whether the element at `index` is a whole number below `classes`. */
static inline bool column_holds_class(const struct column *column, size_t index, size_t classes) {
    double value = column_value(column, index);
    return value >= 0 && value < (double)size_min(classes, INT64_MAX) &&
           value == (double)(int64_t)value;
}

/* In a column of width 1, the first row that is not a whole number below `classes`, or `rows`. */
size_t column_find_non_class(const struct column *column, size_t classes);

/* In a column of width 1, one more than its largest value if all are class ids, or else 0. */
size_t column_count_classes(const struct column *column);

/* out[count, width] = the rows `indices`. */
void column_gather(const struct column *column, const size_t *indices, size_t count, float *out);

/* A hash of the layout and the elements, which continues from `seed`. It means nothing if `stop`,
 * which may be NULL, is set by the time it returns. */
uint64_t column_hash(const struct column *column, uint64_t seed, const atomic_bool *stop);

/* Prefetches rows, unless they are so large together that they would crowd the L1 cache. */
void column_prefetch(const struct column *column, const size_t *indices, size_t count);
