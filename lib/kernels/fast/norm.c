/* Normalisation of a matrix's columns (batch norm) and of its rows (layer and RMS norm). A mean is
 * always taken off before anything is multiplied, so a large one costs no accuracy. */
#include <math.h>

#include "kernels/fast/fast.h"

enum {
    MEASURED_ROWS = 8,
    INTERLEAVED_ROWS = 4,
};

/* Both passes go through memory in order, which is twice as fast on large arrays as keeping the
 * factors of a strip of columns in registers. */
void fast_batch_norm_forward(float *y, const float *x, size_t rows, const struct batch_norm *norm) {
    const struct batch_norm n = *norm;
    const vec least = vec_splat(n.relu ? 0 : -INFINITY);
    for (size_t i = 0; i < rows; i++, x += n.columns, y += n.columns) {
        for (size_t j = 0; j < n.columns; j += LANES) {
            const size_t left = n.columns - j;
            vec centred = vec_load_upto(x + j, left) - vec_load_upto(n.mean + j, left);
            vec value = vec_fma(centred, vec_load_upto(n.factor + j, left),
                                vec_load_upto(n.bias + j, left));
            vec_store_upto(y + j, vec_max(least, value), left);
        }
    }
}

void fast_batch_norm_backward(float *dx, const float *dy, const float *x, size_t rows,
                              const struct batch_norm *norm) {
    const struct batch_norm n = *norm;
    for (size_t i = 0; i < rows; i++, x += n.columns, dy += n.columns, dx += n.columns) {
        for (size_t j = 0; j < n.columns; j += LANES) {
            const size_t left = n.columns - j;
            vec centred = vec_load_upto(x + j, left) - vec_load_upto(n.mean + j, left);
            vec trend = vec_fma(centred, vec_load_upto(n.dy_slope + j, left),
                                vec_load_upto(n.dy_mean + j, left));
            vec_store_upto(
                dx + j, (vec_load_upto(dy + j, left) - trend) * vec_load_upto(n.factor + j, left),
                left);
        }
    }
}

/* Zero past the row's end. */
INLINE vec load_centred(const float *x, size_t left, float mean) {
    vec centred = vec_load_upto(x, left) - mean;
    return left >= LANES ? centred : vec_select(ivec_lanes() < (int32_t)left, centred, vec_zero());
}

/* Each of a row's sums needs the one before, so the rows are interleaved. */
INLINE void measure_together(struct row_moments *moments, const float *x, size_t rows,
                             const struct layer_norm *norm) {
    const size_t columns = norm->columns;
    vec sums[INTERLEAVED_ROWS] = {0}, squares[INTERLEAVED_ROWS] = {0};
    float means[INTERLEAVED_ROWS];
    for (size_t j = 0; j < columns; j += LANES) {
        UNROLLED
        for (size_t i = 0; i < rows; i++)
            sums[i] += load_centred(x + i * columns + j, columns - j, x[i * columns]);
    }
    UNROLLED
    for (size_t i = 0; i < rows; i++)
        means[i] = x[i * columns] + vec_sum(sums[i]) / (float)columns;
    for (size_t j = 0; j < columns; j += LANES) {
        UNROLLED
        for (size_t i = 0; i < rows; i++) {
            const vec centred = load_centred(x + i * columns + j, columns - j, means[i]);
            squares[i] = vec_fma(centred, centred, squares[i]);
        }
    }
    UNROLLED
    for (size_t i = 0; i < rows; i++) {
        const float variance = vec_sum(squares[i]) / (float)columns;
        moments[i] = (struct row_moments){means[i], 1 / sqrtf(variance + norm->epsilon)};
    }
}

static void measure_rows(struct row_moments *moments, const float *x, size_t rows,
                         const struct layer_norm *norm) {
    size_t i = 0;
    for (; i + INTERLEAVED_ROWS <= rows; i += INTERLEAVED_ROWS)
        measure_together(moments + i, x + i * norm->columns, INTERLEAVED_ROWS, norm);
    for (; i < rows; i++)
        measure_together(moments + i, x + i * norm->columns, 1, norm);
}

void fast_layer_norm_forward(float *y, struct row_moments *moments, const float *x, size_t rows,
                             const struct layer_norm *norm) {
    const struct layer_norm n = *norm;
    struct row_moments spare[MEASURED_ROWS];
    for (size_t first = 0; first < rows; first += MEASURED_ROWS) {
        const size_t count = size_min(rows - first, MEASURED_ROWS);
        struct row_moments *block = moments ? moments + first : spare;
        measure_rows(block, x, count, &n);
        for (size_t i = 0; i < count; i++, x += n.columns, y += n.columns) {
            const struct row_moments row = block[i];
            for (size_t j = 0; j < n.columns; j += LANES) {
                size_t left = n.columns - j;
                vec normal = (vec_load_upto(x + j, left) - row.mean) * row.inverse_deviation;
                vec value = vec_fma(normal, vec_load_upto(n.scale + j, left),
                                    vec_load_upto(n.bias + j, left));
                vec_store_upto(y + j, value, left);
            }
        }
    }
}

INLINE void accumulate(float *sums, vec terms, size_t left) {
    vec_store_upto(sums, vec_load_upto(sums, left) + terms, left);
}

void fast_layer_norm_backward(const struct layer_norm_gradients *gradients, size_t rows,
                              const struct layer_norm *norm) {
    const struct layer_norm_gradients g = *gradients;
    const size_t columns = norm->columns;
    const float *scale = norm->scale;
    for (size_t i = 0; i < rows; i++) {
        const float *x = g.x + i * columns, *dy = g.dy + i * columns;
        const struct row_moments row = g.moments[i];
        vec sums = vec_zero(), products = vec_zero();
        for (size_t j = 0; j < columns; j += LANES) {
            size_t left = columns - j;
            vec normal = load_centred(x + j, left, row.mean) * row.inverse_deviation;
            vec gradient = vec_load_upto(dy + j, left);
            if (g.dscale)
                accumulate(g.dscale + j, gradient * normal, left);
            if (g.dbias)
                accumulate(g.dbias + j, gradient, left);
            gradient *= vec_load_upto(scale + j, left);
            sums += gradient;
            products = vec_fma(gradient, normal, products);
        }
        const float mean = vec_sum(sums) / (float)columns;
        const float slope = vec_sum(products) / (float)columns * row.inverse_deviation;
        for (size_t j = 0; g.dx && j < columns; j += LANES) {
            size_t left = columns - j;
            vec trend = (vec_load_upto(x + j, left) - row.mean) * slope + mean;
            vec gradient = vec_load_upto(dy + j, left) * vec_load_upto(scale + j, left);
            vec_store_upto(g.dx + i * columns + j, (gradient - trend) * row.inverse_deviation,
                           left);
        }
    }
}

/* A block of rows is measured before any is scaled, so that their sums and roots overlap. */
void fast_rms_norm_forward(float *y, float *inverse_roots, const float *x, size_t rows,
                           const struct rms_norm *norm) {
    const struct rms_norm n = *norm;
    float spare[MEASURED_ROWS];
    for (size_t first = 0; first < rows; first += MEASURED_ROWS) {
        const size_t count = size_min(rows - first, MEASURED_ROWS);
        float *block = inverse_roots ? inverse_roots + first : spare;
        for (size_t i = 0; i < count; i++) {
            vec squares = vec_zero();
            for (size_t j = 0; j < n.columns; j += LANES) {
                vec value = vec_load_upto(x + i * n.columns + j, n.columns - j);
                squares = vec_fma(value, value, squares);
            }
            block[i] = 1 / sqrtf(vec_sum(squares) / (float)n.columns + n.epsilon);
        }
        for (size_t i = 0; i < count; i++, x += n.columns, y += n.columns) {
            const float inverse = block[i];
            for (size_t j = 0; j < n.columns; j += LANES) {
                size_t left = n.columns - j;
                vec normal = vec_load_upto(x + j, left) * inverse;
                vec_store_upto(y + j, normal * vec_load_upto(n.scale + j, left), left);
            }
        }
    }
}

void fast_rms_norm_backward(const struct rms_norm_gradients *gradients, size_t rows,
                            const struct rms_norm *norm) {
    const struct rms_norm_gradients g = *gradients;
    const size_t columns = norm->columns;
    const float *scale = norm->scale;
    for (size_t i = 0; i < rows; i++) {
        const float *x = g.x + i * columns, *dy = g.dy + i * columns;
        const float inverse = g.inverse_roots[i];
        vec products = vec_zero();
        for (size_t j = 0; j < columns; j += LANES) {
            size_t left = columns - j;
            vec term = vec_load_upto(x + j, left) * inverse * vec_load_upto(dy + j, left);
            if (g.dscale)
                accumulate(g.dscale + j, term, left);
            products = vec_fma(term, vec_load_upto(scale + j, left), products);
        }
        const float slope = vec_sum(products) / (float)columns * inverse;
        for (size_t j = 0; g.dx && j < columns; j += LANES) {
            size_t left = columns - j;
            vec trend = vec_load_upto(x + j, left) * slope;
            vec gradient = vec_load_upto(dy + j, left) * vec_load_upto(scale + j, left);
            vec_store_upto(g.dx + i * columns + j, (gradient - trend) * inverse, left);
        }
    }
}
