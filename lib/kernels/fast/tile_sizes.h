/* The sizes of the register tiles: the pieces of a product whose sums fit the vector registers. */
#pragma once

#include "kernels/fast/product.h"

enum {
    MAX_WIDTH = PRODUCT_PANEL / LANES, /* in vectors */
    MAX_HEIGHT = 8,
    /* The widest tile is lower, to leave registers for a row of b and a value of a. */
    WIDEST_HEIGHT = 6,
};

// clang-format off
#define UP_TO_6(X, width) X(1, width) X(2, width) X(3, width) X(4, width) X(5, width) X(6, width)
#define UP_TO_8(X, width) UP_TO_6(X, width) X(7, width) X(8, width)
#if LANES == 16
#define TILE_SIZES(X) UP_TO_8(X, 1) UP_TO_8(X, 2) UP_TO_8(X, 3) UP_TO_6(X, 4)
#else
#define TILE_SIZES(X) UP_TO_8(X, 1) UP_TO_6(X, 2)
#endif
// clang-format on

/* How many tiles `rows` are cut into. The caller makes them of nearly equal height, since a low
 * tile cannot keep the multipliers busy. */
static inline size_t count_tiles(size_t rows, size_t width) {
    return width == MAX_WIDTH ? size_div_up(rows, WIDEST_HEIGHT) : size_div_up(rows, MAX_HEIGHT);
}
