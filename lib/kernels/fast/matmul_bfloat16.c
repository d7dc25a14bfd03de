/* Products in bfloat16. Both operands are rounded as they are copied, a block at a time, into
 * strips of one layout. Each sum goes on from block to block through c, so no size here has any
 * bearing on a result.
 *
 * It calls nothing else in this folder, so that it can be compiled alone for avx512_bf16. */
#include "base/partition.h"
#include "kernels/fast/copy.h"

enum {
    /* A register tile. With 16 lanes, its sums and operands take 28 of the 32 registers. */
    PAIRED_HEIGHT = LANES / 2,
    PAIRED_WIDTH = 3, /* in vectors */
    /* A block. Both of its operands fit a second-level cache of 1 MB. */
    PAIRED_ROWS = 192,
    PAIRED_COLUMNS = 384,
    PAIRED_DEPTH = 512,
};

/* LANES rows of `a` or columns of b, each as pairs of neighbours along k. */
struct paired_strip {
    uint32_t pairs[PAIRED_DEPTH / 2][LANES];
};

struct paired_block {
    struct paired_strip a[PAIRED_ROWS / LANES], b[PAIRED_COLUMNS / LANES];
};
_Static_assert(sizeof(struct paired_block) <= MATMUL_LARGE_SCRATCH_FLOATS * sizeof(float),
               "a block fits the scratch");

/* Writes LANES / 2 rows of pairs, with zeros for what lies outside `from`. */
INLINE void pack_square(uint32_t (*pairs)[LANES], struct matrix_block from, bool k_along_rows) {
    vec square[LANES];
    UNROLLED
    for (size_t i = 0; i < LANES; i++)
        square[i] =
            i < from.rows ? vec_load_upto(from.values + i * from.stride, from.columns) : vec_zero();
    if (k_along_rows)
        vec_transpose(square);
    UNROLLED
    for (size_t i = 0; i < LANES / 2; i++) {
        const uvec pair = vec_to_pairs(square[2 * i], square[2 * i + 1]);
        memcpy(pairs[i], &pair, sizeof pair);
    }
}

INLINE void pack_squares(struct paired_strip *strips, struct matrix_block from, bool k_along_rows) {
    for (size_t i = 0; i < from.rows; i += LANES) {
        for (size_t j = 0; j < from.columns; j += LANES) {
            const size_t line = k_along_rows ? i : j, k = k_along_rows ? j : i;
            uint32_t(*pairs)[LANES] = strips[line / LANES].pairs + k / 2;
            const float *corner = from.values + i * from.stride + j;
            struct matrix_block whole = {corner, LANES, LANES, from.stride};
            struct matrix_block rest = {corner, from.rows - i, from.columns - j, from.stride};
            /* Constant sizes take every test out of the usual case. */
            if (rest.rows >= LANES && rest.columns >= LANES)
                pack_square(pairs, whole, k_along_rows);
            else
                pack_square(pairs, rest, k_along_rows);
        }
    }
}

/* The `lines` are rows of `a` or columns of b. */
static void pack(struct paired_strip *strips, const float *values, size_t stride, bool k_along_rows,
                 struct slice lines, struct slice k) {
    const struct slice rows = k_along_rows ? lines : k, columns = k_along_rows ? k : lines;
    const struct matrix_block from = {values + rows.first * stride + columns.first, rows.count,
                                      columns.count, stride};
    if (k_along_rows)
        pack_squares(strips, from, true);
    else
        pack_squares(strips, from, false);
}

/* The loops run to PAIRED_WIDTH, since Clang leaves the sums in memory if a bound is `width`. */
INLINE void add_products(vec sums[PAIRED_HEIGHT][PAIRED_WIDTH], const struct paired_strip *a,
                         size_t first_lane, const struct paired_strip *b, size_t depth,
                         size_t width) {
    for (size_t pair = 0; pair < size_div_up(depth, 2); pair++) {
        uvec columns[PAIRED_WIDTH] = {0};
        UNROLLED
        for (size_t j = 0; j < PAIRED_WIDTH; j++)
            if (j < width)
                memcpy(&columns[j], b[j].pairs[pair], sizeof(uvec));
        UNROLLED
        for (size_t i = 0; i < PAIRED_HEIGHT; i++) {
            const uvec row = (uvec){0} + a->pairs[pair][first_lane + i];
            UNROLLED
            for (size_t j = 0; j < PAIRED_WIDTH; j++)
                if (j < width)
                    sums[i][j] = vec_dot_pairs(row, columns[j], sums[i][j]);
        }
    }
}

/* The tile of `part` that starts at `row` and `column`. It may reach past the edges. */
INLINE void multiply_tile(const struct matmul *part, const struct paired_block *block, size_t row,
                          size_t column, size_t width) {
    const size_t rows = part->m - row, columns = part->n - column, stride = part->c_stride;
    float *c = part->c + row * stride + column;
    vec sums[PAIRED_HEIGHT][PAIRED_WIDTH];
    UNROLLED
    for (size_t i = 0; i < PAIRED_HEIGHT; i++) {
        UNROLLED
        for (size_t j = 0; j < PAIRED_WIDTH; j++)
            sums[i][j] = part->accumulate && i < rows && j < width
                             ? vec_load_upto(c + i * stride + j * LANES, columns - j * LANES)
                             : vec_zero();
    }
    add_products(sums, &block->a[row / LANES], row % LANES, &block->b[column / LANES], part->k,
                 width);
    UNROLLED
    for (size_t i = 0; i < PAIRED_HEIGHT; i++) {
        UNROLLED
        for (size_t j = 0; j < PAIRED_WIDTH; j++)
            if (i < rows && j < width)
                vec_store_upto(c + i * stride + j * LANES, sums[i][j], columns - j * LANES);
    }
}

static void finish_rows(const struct matmul *part, size_t first, size_t end) {
    for (size_t i = first; i < end; i++) {
        float *c = part->c + i * part->c_stride;
        for (size_t j = 0; j < part->n; j += LANES) {
            vec sum = vec_load_upto(c + j, part->n - j);
            if (part->bias)
                sum += vec_load_upto(part->bias + j, part->n - j);
            vec_store_upto(c + j, part->relu ? vec_relu(sum) : sum, part->n - j);
        }
    }
}

/* `part` has the block's sizes, and its operands are those in the block. */
static void multiply_block(const struct matmul *part, const struct paired_block *block) {
    for (size_t row = 0; row < part->m; row += PAIRED_HEIGHT) {
        for (size_t column = 0; column < part->n; column += (size_t)PAIRED_WIDTH * LANES) {
            const size_t vectors = size_div_up(part->n - column, LANES);
            if (vectors >= PAIRED_WIDTH)
                multiply_tile(part, block, row, column, PAIRED_WIDTH);
            else if (vectors == 2)
                multiply_tile(part, block, row, column, 2);
            else
                multiply_tile(part, block, row, column, 1);
        }
        if (part->bias || part->relu)
            finish_rows(part, row, size_min(row + PAIRED_HEIGHT, part->m));
    }
}

static void multiply_stretch(const struct matmul *m, struct slice columns, struct slice k,
                             struct paired_block *block) {
    const bool last = k.first + k.count == m->k;
    struct matmul part = {
        .n = columns.count,
        .k = k.count,
        .c_stride = m->c_stride,
        .bias = last && m->bias ? m->bias + columns.first : NULL,
        .relu = last && m->relu,
        .accumulate = m->accumulate || k.first > 0,
    };
    pack(block->b, m->b, m->b_stride, m->transpose_b, columns, k);
    for (size_t row = 0; row < m->m && !abandon_is_due(); row += PAIRED_ROWS) {
        part.m = size_min(PAIRED_ROWS, m->m - row);
        part.c = m->c + row * m->c_stride + columns.first;
        pack(block->a, m->a, m->a_stride, !m->transpose_a, (struct slice){row, part.m}, k);
        multiply_block(&part, block);
    }
}

void fast_matmul_bfloat16(const struct matmul *m, float *scratch) {
    for (size_t column = 0; column < m->n && !abandon_has_begun(); column += PAIRED_COLUMNS) {
        const struct slice columns = {column, size_min(PAIRED_COLUMNS, m->n - column)};
        size_t k = 0;
        do { /* once even for an empty sum, which still has a result */
            multiply_stretch(m, columns, (struct slice){k, size_min(PAIRED_DEPTH, m->k - k)},
                             (struct paired_block *)scratch);
            k += PAIRED_DEPTH;
        } while (k < m->k && !abandon_has_begun());
    }
}
