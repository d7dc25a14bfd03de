/* A stack of small products of one shape, such as Winograd's points:
 *
 *   c[item, row, j] = sum over k of a[item, row, k] * b[item, k, j]
 *
 * Their sums are so short that product.h's options would cost a third of the time. */
#pragma once

#include "kernels/conv_tiling.h"
#include "kernels/fast/fast.h"

enum {
    LINE_LIST_MAX = 2048
};

/* The addresses of cache lines to prefetch. */
struct line_list {
    size_t count;
    uintptr_t items[LINE_LIST_MAX];
};

/* Adds `rows` rows of `columns` floats, as far as they fit. They need not lie in any array. */
INLINE void line_list_add(struct line_list *lines, uintptr_t first, size_t rows, size_t columns,
                          size_t stride) {
    for (size_t j = 0; j < columns * sizeof(float); j += CACHE_LINE) {
        uintptr_t *items = lines->items + lines->count;
        const size_t count = size_min(rows, LINE_LIST_MAX - lines->count);
        lines->count += count;
        for (size_t i = 0; i < count; i++)
            items[i] = first + j + i * stride * sizeof(float);
    }
}

struct stack {
    size_t items, rows, depth; /* none is 0 */
    size_t columns;            /* whole vectors */

    const float *a, *b;
    float *c;
    size_t a_item, a_row, a_k;
    size_t b_item, b_k;
    size_t c_item, c_row;
    size_t b_gap, c_gap; /* floats that are skipped after every CONV_STRIP columns */
    bool accumulate;
    struct prefetch_list *prefetches; /* or NULL */
};

void stack_run(const struct stack *stack) PER_SET(stack_run);
/* Prefetches `lines` at an even pace meanwhile, in place of the stack's `prefetches`. */
void stack_run_fetching(const struct stack *stack, const struct line_list *lines)
    PER_SET(stack_run_fetching);
