/* Products by vdpbf16ps, or by its twin in vec.h. */
#include "kernels/fast/paired.h"

/* The sums that are kept in registers. With 16 lanes, they and their operands take 28 of the 32. */
enum {
    HEIGHT = LANES / 2,
    WIDTH = 3, /* in vectors */
};

/* The loops run to WIDTH, since Clang leaves the sums in memory if a bound is `width`. */
INLINE void add_products(vec sums[HEIGHT][WIDTH], const struct paired_strip *a, size_t row,
                         const struct paired_strip *b, size_t column, size_t depth, size_t width) {
    for (size_t k = 0; k < depth; k += 2) {
        const size_t tile = k / TILE_DEPTH, pair = k % TILE_DEPTH / 2;
        uvec columns[WIDTH] = {0};
        UNROLLED
        for (size_t j = 0, at = column; j < WIDTH; j++, at += LANES)
            if (j < width)
                memcpy(&columns[j], &b[at / TILE_SIDE].tiles[tile].pairs[pair][at % TILE_SIDE],
                       sizeof(uvec));
        UNROLLED
        for (size_t i = 0; i < HEIGHT; i++) {
            const uvec factor =
                (uvec){0} + a[row / TILE_SIDE].tiles[tile].pairs[row % TILE_SIDE + i][pair];
            UNROLLED
            for (size_t j = 0; j < WIDTH; j++)
                if (j < width)
                    sums[i][j] = vec_dot_pairs(factor, columns[j], sums[i][j]);
        }
    }
}

/* The sums that start at `row` and `column`. They may reach past the edges. */
INLINE void multiply_at(const struct matmul *band, const struct paired_strip *a, size_t row,
                        const struct paired_strip *b, size_t column, size_t width) {
    const size_t rows = band->m - row, columns = band->n - column, stride = band->c_stride;
    float *c = band->c + row * stride + column;
    vec sums[HEIGHT][WIDTH];
    UNROLLED
    for (size_t i = 0; i < HEIGHT; i++) {
        UNROLLED
        for (size_t j = 0; j < WIDTH; j++)
            sums[i][j] = band->accumulate && i < rows && j < width
                             ? vec_load_upto(c + i * stride + j * LANES, columns - j * LANES)
                             : vec_zero();
    }
    add_products(sums, a, row, b, column, band->k, width);
    UNROLLED
    for (size_t i = 0; i < HEIGHT; i++) {
        UNROLLED
        for (size_t j = 0; j < WIDTH; j++)
            if (i < rows && j < width)
                vec_store_upto(c + i * stride + j * LANES, sums[i][j], columns - j * LANES);
    }
}

static void multiply_band(const struct matmul *band, const struct paired_strip *a,
                          const struct paired_strip *b) {
    for (size_t row = 0; row < band->m; row += HEIGHT) {
        for (size_t column = 0; column < band->n; column += (size_t)WIDTH * LANES) {
            const size_t vectors = size_div_up(band->n - column, LANES);
            if (vectors >= WIDTH)
                multiply_at(band, a, row, b, column, WIDTH);
            else if (vectors == 2)
                multiply_at(band, a, row, b, column, 2);
            else
                multiply_at(band, a, row, b, column, 1);
        }
    }
}

void fast_matmul_dpbf16(const struct matmul *m, float *scratch) {
    paired_multiply(m, multiply_band, scratch);
}
