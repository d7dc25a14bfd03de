/* Normalisation of a matrix's columns (batch norm) and of its rows (layer and RMS norm). */
#include <math.h>

#include "kernels/plain/plain.h"

void plain_batch_norm_forward(float *y, const float *x, size_t rows, const struct batch_norm *n) {
    for (size_t i = 0; i < rows * n->columns; i++) {
        size_t j = i % n->columns;
        float value = (float)(((double)x[i] - n->mean[j]) * n->factor[j] + n->bias[j]);
        y[i] = n->relu ? relu(value) : value;
    }
}

void plain_batch_norm_backward(float *dx, const float *dy, const float *x, size_t rows,
                               const struct batch_norm *n) {
    for (size_t i = 0; i < rows * n->columns; i++) {
        size_t j = i % n->columns;
        double trend = n->dy_mean[j] + ((double)x[i] - n->mean[j]) * n->dy_slope[j];
        dx[i] = (float)((dy[i] - trend) * n->factor[j]);
    }
}

void plain_layer_norm_forward(float *y, struct row_moments *moments, const float *x, size_t rows,
                              const struct layer_norm *n) {
    for (size_t i = 0; i < rows; i++, x += n->columns, y += n->columns) {
        double mean = 0, variance = 0;
        for (size_t j = 0; j < n->columns; j++)
            mean += x[j] / (double)n->columns;
        for (size_t j = 0; j < n->columns; j++)
            variance += (x[j] - mean) * (x[j] - mean) / (double)n->columns;
        double deviation = sqrt(variance + n->epsilon);
        for (size_t j = 0; j < n->columns; j++)
            y[j] = (float)((x[j] - mean) / deviation * n->scale[j] + n->bias[j]);
        if (moments)
            moments[i] = (struct row_moments){(float)mean, (float)(1 / deviation)};
    }
}

void plain_layer_norm_backward(const struct layer_norm_gradients *g, size_t rows,
                               const struct layer_norm *n) {
    for (size_t i = 0; i < rows; i++) {
        const float *x = g->x + i * n->columns, *dy = g->dy + i * n->columns;
        double mean = g->moments[i].mean, inverse = g->moments[i].inverse_deviation;
        double level = 0, slope = 0;
        for (size_t j = 0; j < n->columns; j++) {
            double normal = (x[j] - mean) * inverse;
            level += (double)dy[j] * n->scale[j] / (double)n->columns;
            slope += (double)dy[j] * n->scale[j] * normal / (double)n->columns;
            if (g->dscale)
                g->dscale[j] += (float)(dy[j] * normal);
            if (g->dbias)
                g->dbias[j] += dy[j];
        }
        for (size_t j = 0; g->dx && j < n->columns; j++) {
            double trend = level + (x[j] - mean) * inverse * slope;
            g->dx[i * n->columns + j] = (float)(((double)dy[j] * n->scale[j] - trend) * inverse);
        }
    }
}

void plain_rms_norm_forward(float *y, float *inverse_roots, const float *x, size_t rows,
                            const struct rms_norm *n) {
    for (size_t i = 0; i < rows; i++, x += n->columns, y += n->columns) {
        double mean_square = 0;
        for (size_t j = 0; j < n->columns; j++)
            mean_square += (double)x[j] * x[j] / (double)n->columns;
        double root = sqrt(mean_square + n->epsilon);
        for (size_t j = 0; j < n->columns; j++)
            y[j] = (float)(x[j] / root * n->scale[j]);
        if (inverse_roots)
            inverse_roots[i] = (float)(1 / root);
    }
}

void plain_rms_norm_backward(const struct rms_norm_gradients *g, size_t rows,
                             const struct rms_norm *n) {
    for (size_t i = 0; i < rows; i++) {
        const float *x = g->x + i * n->columns, *dy = g->dy + i * n->columns;
        double inverse = g->inverse_roots[i], slope = 0;
        for (size_t j = 0; j < n->columns; j++) {
            double normal = x[j] * inverse;
            slope += (double)dy[j] * n->scale[j] * normal / (double)n->columns;
            if (g->dscale)
                g->dscale[j] += (float)(dy[j] * normal);
        }
        for (size_t j = 0; g->dx && j < n->columns; j++) {
            double trend = x[j] * inverse * slope;
            g->dx[i * n->columns + j] = (float)(((double)dy[j] * n->scale[j] - trend) * inverse);
        }
    }
}
