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
INLINE void copy_block(float *to, size_t to_stride, struct matrix_block from) {
    const size_t rest = from.columns % LANES, whole = from.columns - rest;
    for (size_t i = 0; whole && i < from.rows; i++)
        for (size_t j = 0; j < whole; j += LANES)
            vec_store(to + i * to_stride + j, vec_load(from.values + i * from.stride + j));
    for (size_t i = 0; rest && i < from.rows; i++) /* apart, so that its mask is made only once */
        vec_store(to + i * to_stride + whole,
                  vec_load_head(from.values + i * from.stride + whole, rest));
}

void copy_transposed(float *to, size_t to_stride, struct matrix_block from)
    PER_SET(copy_transposed);

/* Adds the transpose of `from`, and touches nothing beside it. */
void add_transposed(float *to, size_t to_stride, struct matrix_block from) PER_SET(add_transposed);
