/* Products with so few columns that a vector across them would be mostly empty, as in the last
 * layer of a regression or a binary classifier. Their vectors run along the other dimensions. */
#include "kernels/fast/slim.h"

#include "kernels/fast/product.h"

enum {
    COLUMNS_MAX = LANES == 8 ? 3 : LANES / 4, /* AVX2 has the registers for three */
    HEIGHT = 4,
};

/* Lane i gets element `places[i]` of `count` vectors that lie end to end. */
INLINE vec pick(const vec from[COLUMNS_MAX], size_t count, ivec places) {
    vec picked = vec_permute(from[0], places);
    UNROLLED
    for (size_t v = 1; v < count; v++)
        picked = vec_select(places >= (int32_t)(v * LANES), vec_permute(from[v], places), picked);
    return picked;
}

/* LANES rows that lie side by side become a vector in each row of `to`. */
INLINE void split_columns(float *to, size_t stride, const float *rows, size_t columns) {
    vec from[COLUMNS_MAX] = {0};
    UNROLLED
    for (size_t v = 0; v < columns; v++)
        from[v] = vec_load(rows + v * LANES);
    UNROLLED
    for (size_t j = 0; j < columns; j++)
        vec_store(to + j * stride,
                  pick(from, columns, ivec_lanes() * (int32_t)columns + (int32_t)j));
}

/* The inverse of split_columns. */
INLINE void join_columns(float *rows, const float *split, size_t stride, size_t columns,
                         bool accumulate) {
    vec from[COLUMNS_MAX] = {0};
    UNROLLED
    for (size_t j = 0; j < columns; j++)
        from[j] = vec_load(split + j * stride);
    UNROLLED
    for (size_t v = 0; v < columns; v++) {
        const ivec at = ivec_lanes() + (int32_t)(v * LANES);
        vec joined = pick(from, columns, at % (int32_t)columns * LANES + at / (int32_t)columns);
        vec_store(rows + v * LANES, accumulate ? vec_load(rows + v * LANES) + joined : joined);
    }
}

/* c[row..row + height] from rows of `a` and the rows of `bt`, which are b's columns. */
INLINE void dot_tile(const struct matmul *m, const float *bt, size_t stride, size_t row,
                     size_t height, size_t columns) {
    vec sums[HEIGHT * COLUMNS_MAX] = {0};
    const float *a = m->a + row * m->a_stride;
    for (size_t k = 0; k < m->k; k += LANES) {
        UNROLLED
        for (size_t i = 0; i < height; i++) {
            vec x = vec_load_upto(a + i * m->a_stride + k, m->k - k);
            UNROLLED
            for (size_t j = 0; j < columns; j++)
                sums[i * columns + j] =
                    vec_fma(x, vec_load(bt + j * stride + k), sums[i * columns + j]);
        }
    }
    UNROLLED
    for (size_t i = 0; i < height * columns; i++) {
        float *c = m->c + (row + i / columns) * m->c_stride + i % columns;
        float value = vec_sum(sums[i]) + (m->accumulate ? *c : m->bias ? m->bias[i % columns] : 0);
        *c = m->relu ? vec_relu(vec_splat(value))[0] : value;
    }
}

INLINE void dot_rows(const struct matmul *m, float *bt, size_t columns) {
    const size_t stride = size_round_up(m->k, LANES);
    const size_t b_k = m->transpose_b ? 1 : m->b_stride, b_j = m->transpose_b ? m->b_stride : 1;
    for (size_t j = 1; j <= columns; j++)
        vec_store(bt + j * stride - LANES, vec_zero());
    size_t k = 0;
    for (; b_k == columns && b_j == 1 && k + LANES <= m->k; k += LANES)
        split_columns(bt + k, stride, m->b + k * columns, columns);
    for (; k < m->k; k++) {
        UNROLLED
        for (size_t j = 0; j < columns; j++)
            bt[j * stride + k] = m->b[k * b_k + j * b_j];
    }
    size_t row = 0;
    for (; row + HEIGHT <= m->m; row += HEIGHT)
        dot_tile(m, bt, stride, row, HEIGHT, columns);
    for (; row < m->m; row++)
        dot_tile(m, bt, stride, row, 1, columns);
}

/* Computes the transpose of c, whose rows are long. */
INLINE void multiply_transposed(const struct matmul *m, float *ct, size_t columns) {
    product_run(&(struct product){
        .lines = 1,
        .rows = columns,
        .columns = m->m,
        .runs = 1,
        .depth = m->k,
        .a = m->b,
        .a_row = m->transpose_b ? m->b_stride : 1,
        .a_k = m->transpose_b ? 1 : m->b_stride,
        .b = m->a,
        .b_k = m->a_stride,
        .c = ct,
        .c_row = m->m,
    });
    const struct matmul own = *m;
    size_t i = 0;
    for (; own.c_stride == columns && i < own.m; i += LANES)
        join_columns(own.c + i * columns, ct + i, own.m, columns, own.accumulate);
    for (; i < own.m; i++) {
        float *c = own.c + i * own.c_stride;
        UNROLLED
        for (size_t j = 0; j < columns; j++)
            c[j] = own.accumulate ? c[j] + ct[j * own.m + i] : ct[j * own.m + i];
    }
}

INLINE void multiply(const struct matmul *m, float *scratch, size_t columns) {
    if (m->transpose_a)
        multiply_transposed(m, scratch, columns);
    else
        dot_rows(m, scratch, columns);
}

bool slim_multiply(const struct matmul *m, float *scratch) {
    size_t length = m->transpose_a ? m->m : m->k;
    if (m->n == 0 || m->n > COLUMNS_MAX || length < 2 * LANES ||
        length > MATMUL_SCRATCH_FLOATS / COLUMNS_MAX ||
        (m->transpose_a && (length % LANES != 0 || m->bias || m->relu)))
        return false;
    UNROLLED
    for (size_t columns = 1; columns <= COLUMNS_MAX; columns++)
        if (m->n == columns)
            multiply(m, scratch, columns);
    return true;
}
