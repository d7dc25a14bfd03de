/* What the products in bfloat16 share. Both operands are rounded as they are copied, a block at a
 * time, into tiles of pairs: neighbours along k, of which the first is in the lower half. Each sum
 * goes on from block to block through c, so no size of a block has any bearing on a result.
 *
 * These products call nothing else in this folder, so that they can be compiled alone for the
 * instructions that they are meant for. */
#pragma once

#include "kernels/fast/fast.h"

enum {
    TILE_SIDE = 16,
    TILE_DEPTH = 2 * TILE_SIDE,

    PAIRED_ROWS = 192,
    PAIRED_COLUMNS = 384,
    PAIRED_DEPTH = 512,
};

/* TILE_SIDE rows of `a` as [row][pair], or as many columns of b as [pair][column]. What lies beyond
 * an operand's edge is zero. */
struct paired_tile {
    uint32_t pairs[TILE_SIDE][TILE_SIDE];
};

struct paired_strip {
    struct paired_tile tiles[PAIRED_DEPTH / TILE_DEPTH];
};

struct paired_block {
    struct paired_strip a[PAIRED_ROWS / TILE_SIDE], b[PAIRED_COLUMNS / TILE_SIDE];
};

/* Computes some rows of a block's product, without bias or ReLU. `part` has their sizes and their
 * c, and `a` and `b` stand for its operands. */
typedef void paired_band_kernel(const struct matmul *part, const struct paired_strip *a,
                                const struct paired_strip *b);

/* The whole product, in bands of at most two strips of `a`. */
void paired_multiply(const struct matmul *m, paired_band_kernel *multiply_band, float *scratch)
    PER_SET(paired_multiply);
