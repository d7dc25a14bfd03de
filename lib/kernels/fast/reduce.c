/* Kernels that combine many values into few. */
#include <math.h>

#include "kernels/fast/fast.h"

enum {
    STRIP_VECTORS = 4,
    STRIP_COLUMNS = STRIP_VECTORS * LANES,
};

/* Sums `vectors` vectors of columns, and of each no more than `lanes`. */
INLINE void sum_strip(float *sums, const float *x, size_t rows, size_t stride, bool accumulate,
                      size_t vectors, size_t lanes) {
    vec totals[STRIP_VECTORS];
    UNROLLED
    for (size_t v = 0; v < vectors; v++)
        totals[v] = accumulate ? vec_load_upto(sums + v * LANES, lanes) : vec_zero();
    for (size_t i = 0; i < rows; i++) {
        UNROLLED
        for (size_t v = 0; v < vectors; v++)
            totals[v] += vec_load_upto(x + i * stride + v * LANES, lanes);
    }
    UNROLLED
    for (size_t v = 0; v < vectors; v++)
        vec_store_upto(sums + v * LANES, totals[v], lanes);
}

void fast_sum_rows(float *sums, const float *x, size_t rows, size_t columns, size_t stride,
                   bool accumulate) {
    size_t j = 0;
    for (; j + STRIP_COLUMNS <= columns; j += STRIP_COLUMNS)
        sum_strip(sums + j, x + j, rows, stride, accumulate, STRIP_VECTORS, LANES);
    for (; j < columns; j += LANES)
        sum_strip(sums + j, x + j, rows, stride, accumulate, 1, columns - j);
}

bool fast_all_finite(const float *x, size_t count) {
    const int32_t exponent = 0x7f800000;
    ivec found = {0};
    for (size_t i = 0; i < count; i += LANES)
        found |= ((ivec)vec_load_upto(x + i, count - i) & exponent) == exponent;
    for (size_t lane = 0; lane < LANES; lane++)
        if (found[lane])
            return false;
    return true;
}

/* A vector's lanes in double. */
struct doubles {
    double_vec halves[2];
};

INLINE struct doubles load_doubles(const float *x, size_t count) {
    _Alignas(vec) float padded[LANES];
    if (__builtin_expect(count < LANES, 0)) {
        vec_store(padded, vec_load_head(x, count));
        x = padded;
    }
    return (struct doubles){{double_vec_load(x), double_vec_load(x + LANES / 2)}};
}

INLINE double lane_of(const struct doubles *values, size_t lane) {
    return values->halves[lane / (LANES / 2)][lane % (LANES / 2)];
}

/* Two rows at a time, whose sums do not wait for each other. */
INLINE void sum_column_strip(double *sums, double *products, const float *a, const float *b,
                             size_t rows, size_t columns, size_t lanes, bool squares) {
    struct doubles sum[2] = {0}, product[2] = {0};
    for (size_t row = 0; row < rows; row += 2) {
        UNROLLED
        for (size_t i = 0; i < 2; i++) {
            if (row + i == rows)
                break;
            struct doubles first = load_doubles(a + (row + i) * columns, lanes);
            struct doubles second = squares ? first : load_doubles(b + (row + i) * columns, lanes);
            UNROLLED
            for (size_t half = 0; half < 2; half++) {
                sum[i].halves[half] += first.halves[half];
                product[i].halves[half] = double_vec_fma(first.halves[half], second.halves[half],
                                                         product[i].halves[half]);
            }
        }
    }
    const struct doubles totals[] = {
        {{sum[0].halves[0] + sum[1].halves[0], sum[0].halves[1] + sum[1].halves[1]}},
        {{product[0].halves[0] + product[1].halves[0],
          product[0].halves[1] + product[1].halves[1]}}};
    for (size_t lane = 0; lane < lanes; lane++) {
        sums[lane] += lane_of(&totals[0], lane);
        products[lane] += lane_of(&totals[1], lane);
    }
}

void fast_sum_products(double *sums, double *products, const float *a, const float *b, size_t rows,
                       size_t columns) {
    for (size_t j = 0; j < columns; j += LANES) {
        if (columns - j < LANES)
            sum_column_strip(sums + j, products + j, a + j, b + j, rows, columns, columns - j,
                             false);
        else if (a == b)
            sum_column_strip(sums + j, products + j, a + j, a + j, rows, columns, LANES, true);
        else
            sum_column_strip(sums + j, products + j, a + j, b + j, rows, columns, LANES, false);
    }
}

double fast_sum_squares(const float *x, size_t count) {
    double_vec sums = {0};
    for (size_t i = 0; i < count; i += LANES) {
        struct doubles wide = load_doubles(x + i, count - i);
        sums += wide.halves[0] * wide.halves[0] + wide.halves[1] * wide.halves[1];
    }
    double sum = 0;
    for (size_t lane = 0; lane < LANES / 2; lane++)
        sum += sums[lane];
    return sum;
}

/* Fills the lanes past the array's end with a logit that counts for nothing. */
INLINE vec load_logits(const float *x, size_t count) {
    if (count >= LANES)
        return vec_load(x);
    return vec_select(ivec_lanes() < (int32_t)count, vec_load_head(x, count), vec_splat(-INFINITY));
}

/* For logits that fit one vector. It takes the same sums as for more, without going through
 * memory. */
static float softmax_of_vector(float *p, const float *x, size_t count) {
    const vec logits = load_logits(x, count);
    const float largest = vec_largest(logits);
    const vec powers = vec_exp(logits - largest);
    const float sum = vec_sum(powers);
    vec_store_upto(p, powers * (1 / sum), count);
    return largest + logf(sum);
}

float fast_softmax(float *p, const float *x, size_t count) {
    if (count <= LANES)
        return softmax_of_vector(p, x, count);
    vec maxima = vec_splat(-INFINITY);
    for (size_t i = 0; i < count; i += LANES)
        maxima = vec_max(load_logits(x + i, count - i), maxima);
    const float largest = vec_largest(maxima);

    vec sums = vec_zero();
    for (size_t i = 0; i < count; i += LANES) {
        vec power = vec_exp(load_logits(x + i, count - i) - largest);
        vec_store_upto(p + i, power, count - i);
        sums += power;
    }
    const float sum = vec_sum(sums);

    for (size_t i = 0; i < count; i += LANES)
        vec_store_upto(p + i, vec_load_upto(p + i, count - i) * (1 / sum), count - i);
    return largest + logf(sum);
}
