/* A stack of small products of one shape, such as Winograd's points:
 *
 *   c[item, row, j] = sum over k of a[item, row, k] * b[item, k, j]
 *
 * Their sums are so short that product.h's options would cost a third of the time. */
#pragma once

#include "kernels/fast/fast.h"

struct stack {
    size_t items, rows, depth; /* none is 0 */
    size_t columns;            /* whole vectors */

    const float *a, *b;
    float *c;
    size_t a_item, a_row, a_k;
    size_t b_item, b_k;
    size_t c_item, c_row;
    bool accumulate;
    struct prefetch_list *prefetches; /* or NULL */
};

void stack_run(const struct stack *stack) PER_SET(stack_run);
