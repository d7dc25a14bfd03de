/* The one register-tiled product behind matmul and every dense part of a convolution:
 *
 *   c[line, row, j] = sum over run and k of a[line, row, run, k] * b[run, k, j]
 *
 * Each index but j has a stride of its own, in floats. That lets `a` be a matrix either way round,
 * or the overlapping patches of an image, without being copied. */
#pragma once

#include "kernels/fast/fast.h"

/* The columns that one pass over `a` computes. */
enum {
    PRODUCT_PANEL = LANES == 16 ? 4 * LANES : 2 * LANES
};

struct product {
    size_t lines, rows, columns;
    size_t runs, depth; /* either may be 0 */

    const float *a;
    size_t a_line, a_row, a_run, a_k;
    const float *b; /* its rows are read up to a whole number of vectors */
    size_t b_run, b_k;
    size_t b_panel; /* between its panels of columns, or 0 if they lie side by side */
    /* NULL, or room for a panel of b, whose first tile then leaves a compact copy there for the
     * others. That needs one run, and columns that fill their panels. */
    float *b_copy;
    float *c;
    size_t c_line, c_row;

    /* Applied in this order. */
    bool accumulate;
    const float *bias; /* or NULL */
    bool relu;

    bool cold;   /* `c` may not be in cache, so each tile prefetches its part as it starts */
    bool cold_b; /* so may b, so each panel prefetches the one after it */

    /* NULL, or `depth` rows of a panel that the caller needs next, which the last one prefetches.
     */
    const float *next;
    size_t next_k;
    struct prefetch_list *prefetches; /* what to prefetch after that, or NULL */
};

void product_run(const struct product *product) PER_SET(product_run);
