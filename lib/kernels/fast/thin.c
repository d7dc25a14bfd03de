/* Products of a few rows, as in generating text. Each value of b is used too seldom to be worth a
 * copy, so a strip of its rows at a time is read where it lies, while the next is prefetched. */
#include "kernels/fast/half.h"

enum {
    STRIP_ROWS = LANES == 16 ? 8 : 4,
    ROWS_AT_ONCE = 2, /* of `a`, against a transposed b */
};

/* How b is stored, as a constant that picks the loads. */
enum stored_as {
    FLOATS,
    FLOAT16S,
    BFLOAT16S,
};

struct thin_b {
    const char *values;
    enum stored_as storage;
};

INLINE const char *address_of(struct thin_b b, size_t index) {
    return b.values + index * (b.storage == FLOATS ? sizeof(float) : sizeof(uint16_t));
}

INLINE vec load(struct thin_b b, size_t index, size_t count) {
    if (b.storage == FLOATS)
        return vec_load_upto((const float *)address_of(b, index), count);
    return vec_load_halves((const uint16_t *)address_of(b, index), count,
                           b.storage == FLOAT16S ? HALF_FLOAT16 : HALF_BFLOAT16);
}

/* The strip after the one at row `first` is prefetched in the order of its addresses, a share for
 * each step along the rows. The address may lie past the end, so it is worked out as a number. */
INLINE void prefetch_share(struct thin_b b, size_t stride, size_t first, size_t step) {
    const size_t size = (size_t)(address_of(b, 1) - b.values);
    const uintptr_t share =
        (uintptr_t)b.values + ((first + STRIP_ROWS) * stride + step * STRIP_ROWS) * size;
    UNROLLED
    for (size_t offset = 0; offset < STRIP_ROWS * LANES * size; offset += CACHE_LINE)
        __builtin_prefetch((const void *)(share + offset)); /* NOLINT(performance-no-int-to-ptr) */
}

/* Adds `height` terms from `k` on to all of c. */
INLINE void add_terms(struct matmul m, struct thin_b b, size_t k, size_t height) {
    for (size_t j = 0; j < m.n; j += LANES) {
        vec terms[STRIP_ROWS];
        prefetch_share(b, m.b_stride, k, j);
        UNROLLED
        for (size_t i = 0; i < height; i++)
            terms[i] = load(b, (k + i) * m.b_stride + j, m.n - j);
        for (size_t row = 0; row < m.m; row++) {
            const float *a = m.a + row * m.a_stride + k;
            float *c = m.c + row * m.c_stride + j;
            vec sum = vec_load_upto(c, m.n - j);
            UNROLLED
            for (size_t i = 0; i < height; i++)
                sum = vec_fma(vec_splat(a[i]), terms[i], sum);
            vec_store_upto(c, sum, m.n - j);
        }
    }
}

/* Writes `rows` rows from `row` on, in `height` columns from `j` on. */
INLINE void dot_strip(struct matmul m, struct thin_b b, size_t row, size_t rows, size_t j,
                      size_t height) {
    vec sums[ROWS_AT_ONCE * STRIP_ROWS] = {0};
    for (size_t k = 0; k < m.k; k += LANES) {
        vec a[ROWS_AT_ONCE];
        prefetch_share(b, m.b_stride, j, k);
        UNROLLED
        for (size_t r = 0; r < rows; r++)
            a[r] = vec_load_upto(m.a + (row + r) * m.a_stride + k, m.k - k);
        UNROLLED
        for (size_t i = 0; i < height; i++) {
            const vec values = load(b, (j + i) * m.b_stride + k, m.k - k);
            UNROLLED
            for (size_t r = 0; r < rows; r++)
                sums[r * height + i] = vec_fma(a[r], values, sums[r * height + i]);
        }
    }
    UNROLLED
    for (size_t i = 0; i < rows * height; i++)
        m.c[(row + i / height) * m.c_stride + j + i % height] = vec_sum(sums[i]);
}

INLINE void run_strip(struct matmul m, struct thin_b b, size_t first, size_t height) {
    if (!m.transpose_b) {
        add_terms(m, b, first, height);
        return;
    }
    size_t row = 0;
    for (; row + ROWS_AT_ONCE <= m.m; row += ROWS_AT_ONCE)
        dot_strip(m, b, row, ROWS_AT_ONCE, first, height);
    for (; row < m.m; row++)
        dot_strip(m, b, row, 1, first, height);
}

INLINE void multiply(struct matmul m, struct thin_b b) {
    const size_t stored_rows = m.transpose_b ? m.n : m.k;
    for (size_t row = 0; !m.transpose_b && row < m.m; row++)
        zero_floats(m.c + row * m.c_stride, m.n);
    size_t first = 0;
    for (; first + STRIP_ROWS <= stored_rows; first += STRIP_ROWS)
        run_strip(m, b, first, STRIP_ROWS);
    for (; first < stored_rows; first++)
        run_strip(m, b, first, 1);
}

void fast_matmul_thin(const struct matmul *product) {
    const char *bits = (const char *)product->narrow_b.bits;
    if (!bits)
        multiply(*product, (struct thin_b){(const char *)product->b, FLOATS});
    else if (product->narrow_b.format == HALF_FLOAT16)
        multiply(*product, (struct thin_b){bits, FLOAT16S});
    else
        multiply(*product, (struct thin_b){bits, BFLOAT16S});
}
