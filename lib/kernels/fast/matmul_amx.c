/* Products by tdpbf16ps, or by its twin in amx.h. Registers 0 to 3 hold a square of two by two
 * tiles of sums, 4 and 5 the tiles of `a`, and 6 and 7 those of b. */
#include "kernels/fast/amx.h"
#include "kernels/fast/copy.h"

enum {
    SQUARE_SIDE = 2 * TILE_SIDE,
    ROW_BYTES = TILE_SIDE * sizeof(float),
};

/* `c` has room for a whole square, of which only the tiles that `part` reaches are computed. The
 * strips of `a` stay in the first-level cache for a whole band, so those of b stream past it. */
static void multiply_square(float *c, size_t stride, const struct matmul *part,
                            const struct paired_strip *a, const struct paired_strip *b) {
    const bool tall = part->m > TILE_SIDE, wide = part->n > TILE_SIDE;
    const size_t c_bytes = stride * sizeof *c;
    float *lower = c + TILE_SIDE * stride;
    struct amx amx __attribute__((unused));
    amx_barrier();
    if (part->accumulate) {
        AMX_LOAD(amx, 0, c, c_bytes);
        AMX_LOAD(amx, 1, c + TILE_SIDE, c_bytes);
        AMX_LOAD(amx, 2, lower, c_bytes);
        AMX_LOAD(amx, 3, lower + TILE_SIDE, c_bytes);
    } else {
        AMX_ZERO(amx, 0);
        AMX_ZERO(amx, 1);
        AMX_ZERO(amx, 2);
        AMX_ZERO(amx, 3);
    }
    for (size_t tile = 0; tile < size_div_up(part->k, TILE_DEPTH); tile++) {
        AMX_LOAD(amx, 4, &a[0].tiles[tile], ROW_BYTES);
        AMX_STREAM(amx, 6, &b[0].tiles[tile], ROW_BYTES);
        AMX_DOT(amx, 0, 4, 6);
        if (wide) {
            AMX_STREAM(amx, 7, &b[1].tiles[tile], ROW_BYTES);
            AMX_DOT(amx, 1, 4, 7);
        }
        if (tall) {
            AMX_LOAD(amx, 5, &a[1].tiles[tile], ROW_BYTES);
            AMX_DOT(amx, 2, 5, 6);
        }
        if (tall && wide)
            AMX_DOT(amx, 3, 5, 7);
    }
    AMX_STORE(amx, 0, c, c_bytes);
    AMX_STORE(amx, 1, c + TILE_SIDE, c_bytes);
    AMX_STORE(amx, 2, lower, c_bytes);
    AMX_STORE(amx, 3, lower + TILE_SIDE, c_bytes);
    amx_barrier();
}

/* A square that would reach past the edges of c is computed aside. */
static void multiply_edge(const struct matmul *part, const struct paired_strip *a,
                          const struct paired_strip *b) {
    _Alignas(CACHE_LINE) float square[SQUARE_SIDE * SQUARE_SIDE] = {0};
    if (part->accumulate)
        copy_block(square, SQUARE_SIDE,
                   (struct matrix_block){part->c, part->m, part->n, part->c_stride});
    multiply_square(square, SQUARE_SIDE, part, a, b);
    for (size_t i = 0; i < part->m; i++)
        copy_floats(part->c + i * part->c_stride, square + i * SQUARE_SIDE, part->n);
}

static void multiply_band(const struct matmul *band, const struct paired_strip *a,
                          const struct paired_strip *b) {
    struct matmul part = *band;
    for (size_t column = 0; column < band->n; column += SQUARE_SIDE, b += 2) {
        part.n = size_min(SQUARE_SIDE, band->n - column);
        part.c = band->c + column;
        if (part.m == SQUARE_SIDE && part.n == SQUARE_SIDE)
            multiply_square(part.c, part.c_stride, &part, a, b);
        else
            multiply_edge(&part, a, b);
    }
}

void fast_matmul_amx(const struct matmul *m, float *scratch) {
    amx_begin();
    paired_multiply(m, multiply_band, scratch);
    amx_end();
}
