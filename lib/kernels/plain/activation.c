/* The smooth activations. */
#include <math.h>

#include "kernels/plain/plain.h"

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double gelu_tanh(double x) {
    return tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x));
}

static double normal_distribution(double x) {
    return erfc(-x / M_SQRT2) / 2;
}

static double gelu_erf_slope(double x) {
    return normal_distribution(x) + x * exp(-x * x / 2) / sqrt(2 * M_PI);
}

void plain_activation_forward(float *y, const float *x, size_t count, enum activation activation) {
    for (size_t i = 0; i < count; i++) {
        double at = x[i];
        y[i] = (float)(activation == ACTIVATION_GELU       ? at * (1 + gelu_tanh(at)) / 2
                       : activation == ACTIVATION_GELU_ERF ? at * normal_distribution(at)
                       : activation == ACTIVATION_SILU     ? at * sigmoid(at)
                       : activation == ACTIVATION_TANH     ? tanh(at)
                                                           : sigmoid(at));
    }
}

static double gelu_slope(double x) {
    double t = gelu_tanh(x);
    return (1 + t + x * (1 - t * t) * sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x)) / 2;
}

void plain_activation_backward(float *dx, const float *dy, const float *at, size_t count,
                               enum activation activation) {
    for (size_t i = 0; i < count; i++) {
        double v = at[i];
        double slope = activation == ACTIVATION_GELU       ? gelu_slope(v)
                       : activation == ACTIVATION_GELU_ERF ? gelu_erf_slope(v)
                       : activation == ACTIVATION_SILU     ? sigmoid(v) * (1 + v * sigmoid(-v))
                       : activation == ACTIVATION_TANH     ? 1 - v * v
                                                           : v * (1 - v);
        dx[i] = (float)(dy[i] * slope);
    }
}
