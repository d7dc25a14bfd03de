/* Products whose operands are too large for the caches. */
#pragma once

#include "kernels/fast/product.h"

enum {
    /* A product's sums are taken in stretches of at most this many terms. */
    BLOCK_DEPTH = 256
};

/* The stretch that has `depth` terms from `k` on, for some columns, but without its b. */
INLINE struct product blocked_stretch(const struct matmul *m, size_t k, size_t depth, size_t column,
                                      size_t columns) {
    const bool last = k + depth == m->k;
    return (struct product){
        .lines = 1,
        .rows = m->m,
        .columns = columns,
        .runs = 1,
        .depth = depth,
        .a = m->a + k * (m->transpose_a ? m->a_stride : 1),
        .a_row = m->transpose_a ? 1 : m->a_stride,
        .a_k = m->transpose_a ? m->a_stride : 1,
        .c = m->c + column,
        .c_row = m->c_stride,
        .accumulate = m->accumulate || k > 0,
        .bias = last && m->bias ? m->bias + column : NULL,
        .relu = last && m->relu,
        .cold = m->large || m->accumulate,
        .prefetches = m->prefetches,
    };
}

/* Computes such a stretch of a `large` product, for all its columns. */
void blocked_multiply(const struct matmul *m, size_t first, size_t depth, float *scratch)
    PER_SET(blocked_multiply);
