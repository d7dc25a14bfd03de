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

typedef double double_vec __attribute__((vector_size(4 * LANES)));

/* A vector's lanes in double. */
struct doubles {
    double_vec halves[2];
};

INLINE struct doubles load_doubles(const float *x, size_t count) {
    typedef double all_doubles __attribute__((vector_size(8 * LANES)));
    union {
        all_doubles all;
        struct doubles split;
    } wide = {__builtin_convertvector(vec_load_upto(x, count), all_doubles)};
    return wide.split;
}

INLINE double lane_of(const struct doubles *values, size_t lane) {
    return values->halves[lane / (LANES / 2)][lane % (LANES / 2)];
}

void fast_sum_products(double *sums, double *products, const float *a, const float *b, size_t rows,
                       size_t columns) {
    for (size_t j = 0; j < columns; j += LANES) {
        size_t left = columns - j;
        struct doubles sum = {0}, product = {0};
        for (size_t at = j; at < rows * columns; at += columns) {
            struct doubles first = load_doubles(a + at, left);
            struct doubles second = a == b ? first : load_doubles(b + at, left);
            UNROLLED
            for (size_t half = 0; half < 2; half++) {
                sum.halves[half] += first.halves[half];
                product.halves[half] += first.halves[half] * second.halves[half];
            }
        }
        const struct doubles totals[] = {sum, product};
        for (size_t lane = 0; lane < size_min(left, LANES); lane++) {
            sums[j + lane] += lane_of(&totals[0], lane);
            products[j + lane] += lane_of(&totals[1], lane);
        }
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

float fast_softmax(float *p, const float *x, size_t count) {
    vec maxima = vec_splat(-INFINITY);
    for (size_t i = 0; i < count; i += LANES)
        maxima = vec_max(load_logits(x + i, count - i), maxima);
    float largest = maxima[0];
    for (size_t lane = 1; lane < LANES; lane++)
        largest = maxima[lane] > largest ? maxima[lane] : largest;

    vec sums = vec_zero();
    for (size_t i = 0; i < count; i += LANES) {
        vec power = vec_exp(load_logits(x + i, count - i) - largest);
        vec_store_upto(p + i, power, count - i);
        sums += power;
    }
    float sum = 0;
    for (size_t lane = 0; lane < LANES; lane++)
        sum += sums[lane];

    for (size_t i = 0; i < count; i += LANES)
        vec_store_upto(p + i, vec_load_upto(p + i, count - i) * (1 / sum), count - i);
    return largest + logf(sum);
}
