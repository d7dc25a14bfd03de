/* Matrix products, a stretch of their sums at a time. `b` is taken a panel at a time. An operand is
 * read where it lies, unless only a copy can be read in whole vectors, or a copy pays. */
#include "kernels/blas.h"
#include "kernels/fast/blocked.h"
#include "kernels/fast/copy.h"
#include "kernels/fast/product.h"
#include "kernels/fast/slim.h"

enum {
    /* A panel whose rows lie far apart crowds into a few sets of the cache, so it is copied if more
     * rows of `a` than this are to read it. */
    IN_PLACE_ROWS = 12,
    /* So does a band of a transposed `a`, which is copied for this many columns of b or more. It is
     * then taken in shorter stretches, so that it stays in the first-level cache beside a panel. */
    BAND_COLUMNS_MIN = 128,
    BAND_ROWS_MAX = 64,
    BAND_DEPTH = 128,
    PANEL_FLOATS = BLOCK_DEPTH * PRODUCT_PANEL,
};
_Static_assert(PANEL_FLOATS + BAND_DEPTH * BAND_ROWS_MAX <= MATMUL_SCRATCH_FLOATS,
               "a panel and a band fit the scratch");
_Static_assert(MATMUL_PACK_COLUMNS % PRODUCT_PANEL == 0, "a piece is packed as whole panels");

static bool copies_band(const struct matmul *m) {
    return !m->large && m->transpose_a && m->m <= BAND_ROWS_MAX && m->a_stride > BAND_ROWS_MAX &&
           m->n >= BAND_COLUMNS_MIN;
}

static void copy_band(struct product *p, float *band) {
    const struct matrix_block from = {p->a, p->depth, p->rows, p->a_k};
    p->a = band;
    p->a_k = size_round_up(p->rows, LANES);
    copy_block(band, p->a_k, from);
}

/* Runs `p` on so many columns, and moves its result on to those after them. */
static void run_columns(struct product *p, size_t columns) {
    p->columns = columns;
    product_run(p);
    p->c += columns;
    p->bias = p->bias ? p->bias + columns : NULL;
}

/* Each of these three runs a stretch that begins at row `k` of b. */
static void multiply_packed(struct product *p, const struct matmul *m, size_t k) {
    const size_t rest = m->n % PRODUCT_PANEL, whole = m->n - rest;
    const size_t rest_k = size_round_up(rest, LANES);
    const float *rest_b = m->packed + whole * m->k + k * rest_k;
    if (whole) {
        p->b = m->packed + k * PRODUCT_PANEL;
        p->b_k = PRODUCT_PANEL;
        p->b_panel = PRODUCT_PANEL * m->k;
        p->next = rest ? rest_b : NULL;
        p->next_k = rest_k;
        run_columns(p, whole);
    }
    if (rest) {
        p->b = rest_b;
        p->b_k = rest_k;
        p->next = NULL;
        run_columns(p, rest);
    }
}

static void multiply_transposed(struct product *p, const struct matmul *m, size_t k, float *panel) {
    p->b = panel;
    for (size_t column = 0; column < m->n; column += PRODUCT_PANEL) {
        const struct matrix_block from = {m->b + column * m->b_stride + k,
                                          size_min(PRODUCT_PANEL, m->n - column), p->depth,
                                          m->b_stride};
        p->b_k = size_round_up(from.rows, LANES);
        copy_transposed(panel, p->b_k, from);
        run_columns(p, from.rows);
    }
}

static void multiply_straight(struct product *p, const struct matmul *m, size_t k, float *panel) {
    const size_t rest = m->n % PRODUCT_PANEL, whole = m->n - rest;
    const float *b = m->b + k * m->b_stride;
    const float *after = k + p->depth < m->k ? b + p->depth * m->b_stride : NULL;
    p->b = b;
    p->b_k = p->next_k = m->b_stride;
    if (whole) {
        p->b_copy = m->m > IN_PLACE_ROWS && m->b_stride > PRODUCT_PANEL ? panel : NULL;
        p->next = rest ? b + whole : after;
        run_columns(p, whole);
    }
    if (!rest)
        return;
    p->b += whole;
    p->b_copy = NULL;
    p->next = after;
    if (rest % LANES != 0 || (m->m > IN_PLACE_ROWS && m->b_stride > PRODUCT_PANEL)) {
        p->b = panel;
        p->b_k = size_round_up(rest, LANES);
        copy_block(panel, p->b_k, (struct matrix_block){b + whole, p->depth, rest, m->b_stride});
    }
    run_columns(p, rest);
}

static void multiply_stretch(const struct matmul *m, size_t k, size_t depth, float *scratch) {
    struct product p = blocked_stretch(m, k, depth, 0, m->n);
    p.cold_b = true;
    if (copies_band(m))
        copy_band(&p, scratch + PANEL_FLOATS);
    if (m->packed && LANES > 4)
        multiply_packed(&p, m, k);
    else if (m->transpose_b)
        multiply_transposed(&p, m, k, scratch);
    else
        multiply_straight(&p, m, k, scratch);
}

/* Where OpenBLAS is ahead, as bench/kernels shows. It has kernels for each Arm and older x86
 * processor; it blocks large products for the outer caches; and with AVX-512 it multiplies a few
 * rows by a transpose without copying it. */
static bool suits_blas(const struct matmul *m) {
    if (LANES == 4)
        return true;
    if (LANES == 8)
        return size_min(m->m, size_min(m->n, m->k)) >= 1024;
    return m->transpose_b && !m->transpose_a && m->m <= 2 && m->k >= 32 && m->n <= 512;
}

static bool multiply_with_blas(const struct matmul *m) {
    if (!blas_multiply(m))
        return false;
    for (size_t i = 0; i < m->m; i++) {
        float *row = m->c + i * m->c_stride;
        if (m->bias)
            fast_add(row, row, m->bias, m->n);
        if (m->relu)
            fast_relu_forward(row, row, m->n);
    }
    return true;
}

/* That of the fewest stretches that are nearly equal. Most products have one, and need no division.
 */
static size_t choose_depth(const struct matmul *m) {
    const size_t most = copies_band(m) ? BAND_DEPTH : BLOCK_DEPTH;
    return m->k <= most ? m->k : size_div_up(m->k, size_div_up(m->k, most) * LANES) * LANES;
}

void fast_matmul(const struct matmul *m, float *scratch) {
    const bool large = m->large || m->narrow_b.bits;
    if (!large && ((suits_blas(m) && multiply_with_blas(m)) || slim_multiply(m, scratch)))
        return;
    const size_t block_depth = choose_depth(m);
    size_t k = 0;
    do { /* once even for an empty sum, which still has a result */
        size_t depth = size_min(block_depth, m->k - k);
        if (large)
            blocked_multiply(m, k, depth, scratch);
        else
            multiply_stretch(m, k, depth, scratch);
        k += depth;
    } while (k < m->k && !abandon_has_begun());
}

/* Panel after panel, each with its rows side by side. */
void fast_matmul_pack(float *packed, const struct matmul *m) {
    if (LANES == 4)
        return; /* OpenBLAS reads `b` */
    for (size_t column = 0; column < m->n; column += PRODUCT_PANEL) {
        const size_t columns = size_min(PRODUCT_PANEL, m->n - column),
                     stride = size_round_up(columns, LANES);
        if (m->transpose_b)
            copy_transposed(
                packed + column * m->k, stride,
                (struct matrix_block){m->b + column * m->b_stride, columns, m->k, m->b_stride});
        else
            copy_block(packed + column * m->k, stride,
                       (struct matrix_block){m->b + column, m->k, columns, m->b_stride});
    }
}
