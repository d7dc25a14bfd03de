/* A block of b is copied into panels that stay in the second-level cache, while all the rows of `a`
 * stream past them. A transposed `a` is copied too, since each step along k would otherwise reach a
 * new cache line for the sake of a few values. */
#include "kernels/fast/blocked.h"

#include "base/partition.h"
#include "kernels/fast/half.h"
#include "kernels/fast/tile_sizes.h"

enum {
    BLOCK_COLUMNS = 192,
    /* A band of a transposed `a` is copied into strips as high as a register tile. The slack lets a
     * whole vector be stored for a strip's last values. */
    BAND_ROWS = 384,
    STRIP_ROWS = WIDEST_HEIGHT,
    STRIP_FLOATS = BLOCK_DEPTH * STRIP_ROWS + CACHE_LINE / sizeof(float),
    PANELS_FLOATS = BLOCK_DEPTH * BLOCK_COLUMNS,
    /* A copy reads this many rows side by side, and so writes runs of some length. */
    ROWS_AT_ONCE = 8,
};
_Static_assert(PANELS_FLOATS + BAND_ROWS / STRIP_ROWS * STRIP_FLOATS <= MATMUL_LARGE_SCRATCH_FLOATS,
               "a block and a band fit the scratch");
_Static_assert(2 * PANELS_FLOATS <= MATMUL_LARGE_SCRATCH_FLOATS, "so does a widened block");

/* Cuts a matrix's columns into groups of `width`, which are `group_floats` apart, and each of which
 * has its rows side by side. */
INLINE void copy_groups(float *to, size_t width, size_t group_floats, struct matrix_block from) {
    for (size_t first = 0; first < from.rows; first += ROWS_AT_ONCE) {
        const size_t end = size_min(first + ROWS_AT_ONCE, from.rows);
        for (size_t column = 0; column < from.columns; column += width) {
            float *group = to + column / width * group_floats;
            const size_t left = from.columns - column;
            for (size_t k = first; k < end; k++) {
                const float *row = from.values + k * from.stride + column;
                UNROLLED
                for (size_t i = 0; i < width; i += LANES)
                    if (i < left)
                        vec_store(group + k * width + i, vec_load_upto(row + i, left - i));
            }
        }
    }
}

/* A narrow b is widened in the place of the strips, which such a product lacks. */
static void copy_panels(float *panels, const struct matmul *m, struct slice k,
                        struct slice columns) {
    float *room = panels + PANELS_FLOATS;
    if (!m->transpose_b) {
        copy_groups(panels, PRODUCT_PANEL, PRODUCT_PANEL * k.count,
                    block_of_b(m, k, columns, room));
        return;
    }
    for (size_t i = 0; i < columns.count; i += PRODUCT_PANEL) {
        const struct slice panel = {columns.first + i, size_min(PRODUCT_PANEL, columns.count - i)};
        copy_transposed(panels + i * k.count, PRODUCT_PANEL, block_of_b(m, panel, k, room));
    }
}

static void copy_strips(float *strips, const struct matmul *m, struct slice k, struct slice rows) {
    copy_groups(strips, STRIP_ROWS, STRIP_FLOATS,
                (struct matrix_block){m->a + k.first * m->a_stride + rows.first, k.count,
                                      rows.count, m->a_stride});
}

/* Runs `p` on the whole strips, and then on the short one that may be left. */
static void multiply_strips(struct product p, const float *strips) {
    const size_t rows = p.rows;
    p.lines = rows / STRIP_ROWS;
    p.rows = p.a_k = STRIP_ROWS;
    p.a = strips;
    p.a_line = STRIP_FLOATS;
    p.a_row = 1;
    p.c_line = STRIP_ROWS * p.c_row;
    product_run(&p);
    p.a += p.lines * p.a_line;
    p.c += p.lines * p.c_line;
    p.lines = 1;
    p.rows = rows % STRIP_ROWS;
    product_run(&p);
}

static void multiply_block(const struct matmul *m, struct slice rows, struct slice k,
                           struct slice columns, const float *scratch) {
    struct product p = blocked_stretch(m, k.first, k.count, columns.first, columns.count);
    p.rows = rows.count;
    p.b = scratch;
    p.b_k = PRODUCT_PANEL;
    p.b_panel = PRODUCT_PANEL * k.count;
    p.c += rows.first * m->c_stride;
    if (m->transpose_a)
        multiply_strips(p, scratch + PANELS_FLOATS);
    else
        product_run(&p);
}

/* The size of the fewest equal pieces, in multiples of `step`, that are no larger than `most`. */
static size_t piece_size(size_t whole, size_t most, size_t step) {
    return size_round_up(size_div_up(whole, size_max(size_div_up(whole, most), 1)), step);
}

void blocked_multiply(const struct matmul *m, size_t first, size_t depth, float *scratch) {
    const struct slice k = {first, depth};
    const size_t height = m->transpose_a ? piece_size(m->m, BAND_ROWS, STRIP_ROWS) : m->m;
    const size_t width = piece_size(m->n, BLOCK_COLUMNS, PRODUCT_PANEL);
    for (size_t row = 0; row < m->m; row += height) {
        const struct slice rows = {row, size_min(height, m->m - row)};
        if (m->transpose_a)
            copy_strips(scratch + PANELS_FLOATS, m, k, rows);
        for (size_t column = 0; column < m->n && !abandon_has_begun(); column += width) {
            const struct slice columns = {column, size_min(width, m->n - column)};
            copy_panels(scratch, m, k, columns);
            multiply_block(m, rows, k, columns, scratch);
        }
    }
}
