/* A tile copies its columns of b, and streams its rows of a past them. So it should be tall, to pay
 * for the copy, and wide, to pay for fetching those rows. */
#include "nn/product_tiles.h"

#include "base/partition.h"

enum {
    COLUMN_STEP = 16, /* a cache line, and whole vectors on any instruction set */
    ROWS_MIN = 8,
    /* A tile should be about this many times as tall as it is wide. */
    TALLNESS = 2,
    /* A larger result leaves the cache between two stretches of its sums. */
    TILE_FLOATS_MAX = 1 << 16,
};

struct grid {
    size_t rows, columns;
};

static struct grid choose_grid(size_t m, size_t n, size_t wanted) {
    const size_t steps = size_div_up(n, COLUMN_STEP);
    wanted = size_max(wanted, size_mul(m, n) / TILE_FLOATS_MAX);
    struct grid grid = {1, 1};
    while (grid.rows * grid.columns < wanted) {
        const bool can_narrow = grid.columns < steps, can_lower = m / grid.rows >= 2 * ROWS_MIN;
        if (can_narrow && (!can_lower || m / grid.rows < TALLNESS * n / grid.columns))
            grid.columns = size_min(2 * grid.columns, steps);
        else if (can_lower)
            grid.rows *= 2;
        else
            break;
    }
    return grid;
}

size_t product_tiles(size_t m, size_t n, size_t wanted) {
    const struct grid grid = choose_grid(m, n, wanted);
    return m > 0 ? grid.rows * grid.columns : 0;
}

/* Adjacent tiles have the same columns of b. */
void product_tile_run(const struct kernels *kernels, struct matmul product, size_t wanted,
                      size_t tile, float *scratch) {
    const struct grid grid = choose_grid(product.m, product.n, wanted);
    const struct slice rows = slice_of((struct slice){0, product.m}, tile % grid.rows, grid.rows);
    const struct slice steps = slice_of((struct slice){0, size_div_up(product.n, COLUMN_STEP)},
                                        tile / grid.rows, grid.columns);
    const size_t column = steps.first * COLUMN_STEP;
    product.m = rows.count;
    product.n = size_min(steps.count * COLUMN_STEP, product.n - column);
    product.a += rows.first * (product.transpose_a ? 1 : product.a_stride);
    product.b += column * (product.transpose_b ? product.b_stride : 1);
    product.c += rows.first * product.c_stride + column;
    product.bias = product.bias ? product.bias + column : NULL;
    kernels->matmul(&product, scratch);
}
