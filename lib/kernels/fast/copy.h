/* Moving blocks of floats into the layouts that the kernels compute in. */
#pragma once

#include "kernels/fast/fast.h"

/* Both are inline because rows are often only a vector or two long. */
INLINE void copy_floats(float *to, const float *from, size_t count) {
    for (size_t i = 0; i < count; i += LANES)
        vec_store_upto(to + i, vec_load_upto(from + i, count - i), count - i);
}

INLINE void zero_floats(float *to, size_t count) {
    for (size_t i = 0; i < count; i += LANES)
        vec_store_upto(to + i, vec_zero(), count - i);
}

/* A matrix to copy from. */
struct matrix_block {
    const float *values;
    size_t rows, columns, stride;
};

/* These two fill each row that they write up to a whole number of vectors, with zeros. */
void copy_block(float *to, size_t to_stride, struct matrix_block from) PER_SET(copy_block);
void copy_transposed(float *to, size_t to_stride, struct matrix_block from)
    PER_SET(copy_transposed);

/* Adds the transpose of `from`, and touches nothing beside it. */
void add_transposed(float *to, size_t to_stride, struct matrix_block from) PER_SET(add_transposed);
