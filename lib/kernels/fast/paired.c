#include "kernels/fast/paired.h"

#include <assert.h>
#include <stdalign.h>

#include "kernels/fast/half.h"

enum {
    BAND_ROWS = 2 * TILE_SIDE
};
_Static_assert(sizeof(struct paired_block) <= MATMUL_LARGE_SCRATCH_FLOATS * sizeof(float),
               "a block fits the scratch");

/* How an operand is stored, and how its tiles are. */
struct layout {
    bool k_along_rows, k_along_tile_rows;
};

INLINE vec load_within(struct matrix_block from, size_t row, size_t column) {
    return row < from.rows && column < from.columns
               ? vec_load_upto(from.values + row * from.stride + column, from.columns - column)
               : vec_zero();
}

/* LANES pairs of a tile that lies the same way round as `from`. */
INLINE uvec load_pairs(struct matrix_block from, bool k_along_rows, size_t row, size_t column) {
    if (k_along_rows)
        return vec_pair_neighbours(load_within(from, row, 2 * column),
                                   load_within(from, row, 2 * column + LANES));
    return vec_pair_lanes(load_within(from, 2 * row, column),
                          load_within(from, 2 * row + 1, column));
}

INLINE void pack_tile(struct paired_tile *tile, struct matrix_block from, struct layout layout) {
    const bool turned = layout.k_along_rows != layout.k_along_tile_rows;
    for (size_t row = 0; row < TILE_SIDE; row += LANES) {
        for (size_t column = 0; column < TILE_SIDE; column += LANES) {
            vec square[LANES];
            UNROLLED
            for (size_t i = 0; i < LANES; i++)
                square[i] = (vec)load_pairs(from, layout.k_along_rows, row + i, column);
            if (turned)
                vec_transpose(square);
            UNROLLED
            for (size_t i = 0; i < LANES; i++)
                memcpy(turned ? &tile->pairs[column + i][row] : &tile->pairs[row + i][column],
                       &square[i], sizeof(vec));
        }
    }
}

/* `from` starts at term `first_k` of the strips. */
INLINE void pack_tiles(struct paired_strip *strips, size_t first_k, struct matrix_block from,
                       struct layout layout) {
    const size_t height = layout.k_along_rows ? TILE_SIDE : TILE_DEPTH;
    const size_t width = layout.k_along_rows ? TILE_DEPTH : TILE_SIDE;
    for (size_t i = 0; i < from.rows; i += height) {
        for (size_t j = 0; j < from.columns; j += width) {
            const size_t line = layout.k_along_rows ? i : j, k = layout.k_along_rows ? j : i;
            struct paired_tile *tile = &strips[line / TILE_SIDE].tiles[(first_k + k) / TILE_DEPTH];
            const float *corner = from.values + i * from.stride + j;
            const struct matrix_block rest = {corner, from.rows - i, from.columns - j, from.stride};
            /* Constant sizes take every test out of the usual case. */
            if (rest.rows >= height && rest.columns >= width)
                pack_tile(tile, (struct matrix_block){corner, height, width, from.stride}, layout);
            else
                pack_tile(tile, rest, layout);
        }
    }
}

static struct matrix_block block_of(const float *values, size_t stride, struct slice rows,
                                    struct slice columns) {
    return (struct matrix_block){values + rows.first * stride + columns.first, rows.count,
                                 columns.count, stride};
}

static void pack_a(struct paired_strip *strips, const struct matmul *m, struct slice rows,
                   struct slice k) {
    if (m->transpose_a)
        pack_tiles(strips, 0, block_of(m->a, m->a_stride, k, rows), (struct layout){false, true});
    else
        pack_tiles(strips, 0, block_of(m->a, m->a_stride, rows, k), (struct layout){true, true});
}

/* A narrow b is widened a strip's length or a block's width at a time, and packed from there. */
static void pack_b(struct paired_strip *strips, const struct matmul *m, struct slice columns,
                   struct slice k) {
    alignas(CACHE_LINE) float room[TILE_DEPTH * PAIRED_COLUMNS];
    static_assert(TILE_SIDE * PAIRED_DEPTH <= COUNT_OF(room), "a strip fits");
    for (size_t i = 0; m->transpose_b && i < columns.count; i += TILE_SIDE) {
        const struct slice strip = {columns.first + i, size_min(TILE_SIDE, columns.count - i)};
        pack_tiles(&strips[i / TILE_SIDE], 0, block_of_b(m, strip, k, room),
                   (struct layout){true, false});
    }
    for (size_t i = 0; !m->transpose_b && i < k.count; i += TILE_DEPTH) {
        const struct slice terms = {k.first + i, size_min(TILE_DEPTH, k.count - i)};
        pack_tiles(strips, i, block_of_b(m, terms, columns, room), (struct layout){false, false});
    }
}

static void finish_band(const struct matmul *band) {
    for (size_t i = 0; i < band->m; i++) {
        float *c = band->c + i * band->c_stride;
        for (size_t j = 0; j < band->n; j += LANES) {
            vec sum = vec_load_upto(c + j, band->n - j);
            if (band->bias)
                sum += vec_load_upto(band->bias + j, band->n - j);
            vec_store_upto(c + j, band->relu ? vec_relu(sum) : sum, band->n - j);
        }
    }
}

static void multiply_stretch(const struct matmul *m, struct slice columns, struct slice k,
                             paired_band_kernel *multiply_band, struct paired_block *block) {
    const bool last = k.first + k.count == m->k;
    struct matmul band = {
        .n = columns.count,
        .k = k.count,
        .c_stride = m->c_stride,
        .bias = last && m->bias ? m->bias + columns.first : NULL,
        .relu = last && m->relu,
        .accumulate = m->accumulate || k.first > 0,
    };
    pack_b(block->b, m, columns, k);
    for (size_t row = 0; row < m->m && !abandon_is_due(); row += BAND_ROWS) {
        if (row % PAIRED_ROWS == 0)
            pack_a(block->a, m, (struct slice){row, size_min(PAIRED_ROWS, m->m - row)}, k);
        band.m = size_min(BAND_ROWS, m->m - row);
        band.c = m->c + row * m->c_stride + columns.first;
        multiply_band(&band, &block->a[row % PAIRED_ROWS / TILE_SIDE], block->b);
        if (band.bias || band.relu)
            finish_band(&band);
    }
}

void paired_multiply(const struct matmul *m, paired_band_kernel *multiply_band, float *scratch) {
    for (size_t column = 0; column < m->n && !abandon_has_begun(); column += PAIRED_COLUMNS) {
        const struct slice columns = {column, size_min(PAIRED_COLUMNS, m->n - column)};
        size_t k = 0;
        do { /* once even for an empty sum, which still has a result */
            multiply_stretch(m, columns, (struct slice){k, size_min(PAIRED_DEPTH, m->k - k)},
                             multiply_band, (struct paired_block *)scratch);
            k += PAIRED_DEPTH;
        } while (k < m->k && !abandon_has_begun());
    }
}
