/* The result is halved again and again, and its tiles are numbered in that order. A thread's run of
 * tiles is then a few rectangles, each of which it computes as one product. So few threads copy the
 * operands seldom, and many threads still have a tile each. */
#include "nn/product_tiles.h"

#include "base/partition.h"
#include "nn/schedule.h"

enum {
    COLUMN_STEP = 16, /* a cache line, and whole vectors on any instruction set */
    ROW_STEP = 6,     /* the height of a register tile */
    /* Copying a column of b costs more than fetching a row of a, so a tile should be about this
     * many times as tall as it is wide. */
    TALLNESS = 2,
    TILES = 2 * WIDE_TILES,
};

/* A rectangle of the result, counted in steps, and how many tiles it is cut into. */
struct region {
    struct slice rows, columns;
    size_t tiles;
};

static struct region whole_region(size_t m, size_t n) {
    const size_t rows = size_div_up(m, ROW_STEP), columns = size_div_up(n, COLUMN_STEP);
    return (struct region){{0, rows}, {0, columns}, size_min(size_mul(rows, columns), TILES)};
}

size_t product_tiles(size_t m, size_t n) {
    return whole_region(m, n).tiles;
}

/* Each half gets tiles in proportion to its area, so none is left without any. */
static void halve(struct region halves[2], struct region region) {
    const bool tall = region.rows.count * ROW_STEP >= TALLNESS * region.columns.count * COLUMN_STEP;
    const bool by_rows = region.columns.count == 1 || (tall && region.rows.count > 1);
    const struct slice side = by_rows ? region.rows : region.columns;
    for (size_t i = 0; i < 2; i++) {
        halves[i] = region;
        *(by_rows ? &halves[i].rows : &halves[i].columns) = slice_of(side, i, 2);
    }
    const size_t smaller = (region.tiles * (side.count / 2) + side.count / 2) / side.count;
    halves[1].tiles = size_max(smaller, 1);
    halves[0].tiles = region.tiles - halves[1].tiles;
}

static void multiply(const struct call *call, struct matmul product, struct region region) {
    const size_t row = region.rows.first * ROW_STEP, column = region.columns.first * COLUMN_STEP;
    product.m = size_min(region.rows.count * ROW_STEP, product.m - row);
    product.n = size_min(region.columns.count * COLUMN_STEP, product.n - column);
    product.a += row * (product.transpose_a ? 1 : product.a_stride);
    matmul_skip_b(&product, column * (product.transpose_b ? product.b_stride : 1));
    product.c += row * product.c_stride + column;
    product.bias = product.bias ? product.bias + column : NULL;
    product.large = true;
    if (call->kernels->matmul_bfloat16)
        call->kernels->matmul_bfloat16(&product, call->scratch);
    else
        call->kernels->matmul(&product, call->scratch);
}

/* NOLINTNEXTLINE(misc-no-recursion): each level has fewer tiles, of at most TILES */
static void run_region(const struct call *call, const struct matmul *product, struct region region,
                       size_t first_tile) {
    const size_t end = first_tile + region.tiles, call_end = call->tile + call->tile_count;
    if (size_max(first_tile, call->tile) >= size_min(end, call_end))
        return;
    if (call->tile <= first_tile && end <= call_end) {
        multiply(call, *product, region);
        return;
    }
    struct region halves[2];
    halve(halves, region);
    run_region(call, product, halves[0], first_tile);
    run_region(call, product, halves[1], first_tile + halves[0].tiles);
}

void product_tiles_run(const struct call *call, struct matmul product, size_t first_tile) {
    run_region(call, &product, whole_region(product.m, product.n), first_tile);
}
