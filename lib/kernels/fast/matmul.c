/* Matrix products. `a` is read where it lies. `b` is taken a block at a time, one panel wide, and
 * is copied into scratch if that is the only way to read it in whole vectors, or if it pays. */
#include "kernels/blas.h"
#include "kernels/fast/blocked.h"
#include "kernels/fast/copy.h"
#include "kernels/fast/product.h"
#include "kernels/fast/slim.h"

enum {
    /* A panel whose rows lie far apart crowds into a few sets of the cache. From this many rows of
     * `a` on, that costs more than copying it. */
    COPY_ROWS = 4 * PRODUCT_PANEL,
};
_Static_assert(BLOCK_DEPTH *PRODUCT_PANEL <= MATMUL_SCRATCH_FLOATS, "a block fits the scratch");

static void multiply_block(const struct matmul *m, size_t k, size_t depth, size_t column,
                           float *scratch) {
    const size_t columns = size_min(PRODUCT_PANEL, m->n - column);
    const bool last = k + depth == m->k;
    struct product p = blocked_stretch(m, k, depth, column, columns);
    p.b = scratch;
    p.b_k = size_round_up(columns, LANES);
    if (m->packed && LANES > 4) {
        p.b = m->packed + column * m->k + k * p.b_k;
        p.next_k = p.b_k;
        if (column + columns < m->n) {
            p.next_k = size_round_up(size_min(PRODUCT_PANEL, m->n - column - columns), LANES);
            p.next = m->packed + (column + columns) * m->k + k * p.next_k;
        }
        product_run(&p);
        return;
    }
    if (m->transpose_b) {
        const float *b = m->b + column * m->b_stride + k;
        copy_transposed(scratch, p.b_k, (struct matrix_block){b, columns, depth, m->b_stride});
        product_run(&p);
        return;
    }

    const float *b = m->b + k * m->b_stride + column;
    if (columns % LANES != 0 || (m->m >= COPY_ROWS && m->b_stride > PRODUCT_PANEL)) {
        copy_block(scratch, p.b_k, (struct matrix_block){b, depth, columns, m->b_stride});
    } else {
        p.b = b;
        p.b_k = m->b_stride;
    }
    p.next_k = m->b_stride;
    if (column + columns < m->n)
        p.next = b + columns;
    else if (!last)
        p.next = m->b + (k + depth) * m->b_stride;
    product_run(&p);
}

/* Where OpenBLAS is ahead, as bench/kernels shows. It has kernels for each Arm and older x86
 * processor; it blocks large products for the outer caches; and with AVX-512 it multiplies a few
 * rows by a transpose without copying it. */
static bool suits_blas(const struct matmul *m) {
    if (m->independent_rows)
        return false;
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

void fast_matmul(const struct matmul *m, float *scratch) {
    if (!m->large && ((suits_blas(m) && multiply_with_blas(m)) || slim_multiply(m, scratch)))
        return;
    const size_t blocks = size_max(size_div_up(m->k, BLOCK_DEPTH), 1);
    const size_t block_depth = size_div_up(m->k, blocks * LANES) * LANES;
    size_t k = 0;
    do { /* once even for an empty sum, which still has a result */
        size_t depth = size_min(block_depth, m->k - k);
        if (m->large)
            blocked_multiply(m, k, depth, scratch);
        for (size_t column = 0; !m->large && column < m->n; column += PRODUCT_PANEL)
            multiply_block(m, k, depth, column, scratch);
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
