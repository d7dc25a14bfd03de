/* The smooth activations. */
#include <math.h>

#include "kernels/fast/fast.h"

INLINE vec vec_abs(vec x) {
    return (vec)((ivec)x & INT32_MAX);
}

INLINE vec sigmoid(vec x) {
    vec power = vec_exp(-vec_abs(x));
    return vec_select(x < 0, power, vec_splat(1)) / (1 + power);
}

/* Near zero the quotient would lose its leading digits, and a Taylor series takes over. */
INLINE vec hyperbolic_tangent(vec x) {
    vec power = vec_exp(-2 * vec_abs(x)), square = x * x;
    vec far = (1 - power) / (1 + power);
    vec series = vec_fma(square, vec_splat(62.F / 2835), vec_splat(-17.F / 315));
    series = vec_fma(square, series, vec_splat(2.F / 15));
    series = vec_fma(square, series, vec_splat(-1.F / 3));
    return vec_select(square < 0.09F, vec_fma(x * square, series, x), vec_select(x < 0, -far, far));
}

/* GELU's (1 + tanh(u)) / 2 is sigmoid(2 u), with 2 u = x (linear + cubic x^2). */
static const float gelu_linear = 1.5957691216F, gelu_cubic = 0.0713548163F;

/* 1 / sigmoid(2 u), which may be infinite. */
INLINE vec gelu_divisor(vec x) {
    const float to_bits = (float)M_LOG2E;
    const vec bits =
        x * vec_fma(x * x, vec_splat(gelu_cubic * to_bits), vec_splat(gelu_linear * to_bits));
    return 1 + vec_exp2(-vec_max(vec_splat(-128), bits));
}

/* The normal distribution function. Its tail beyond |x| is 2^(p(|x|) - 1), where the polynomial p
 * is fitted for the least error in it and in its product with x, which is 2e-8. */
INLINE vec normal_distribution(vec x) {
    const float terms[] = {-2.33506701e-6F,  3.37390908e-5F, -0.000161299236F,
                           -0.000191692091F, 0.00712685233F, -0.0525336058F,
                           -0.459198283F,    -1.15110604F,   -1};
    const vec distance = -vec_max(vec_splat(-16), -vec_abs(x));
    const vec tail = vec_exp2(vec_polynomial(distance, terms, sizeof terms / sizeof *terms));
    return vec_select(x < 0, tail, 1 - tail);
}

INLINE vec normal_density(vec x) {
    const float log2_of_peak = -1.3257480647F;
    const vec bits = vec_fma(x * x, vec_splat((float)(-M_LOG2E / 2)), vec_splat(log2_of_peak));
    return vec_exp2(vec_max(vec_splat(-200), bits));
}

/* The derivative of x sigmoid(u), given the sigmoid and x du/dx. */
INLINE vec gated_slope(vec gate, vec x_du) {
    return vec_fma(gate * (1 - gate), x_du, gate);
}

INLINE vec value_of(vec x, enum activation activation) {
    switch (activation) {
    case ACTIVATION_GELU:
        return x / gelu_divisor(x);
    case ACTIVATION_GELU_ERF:
        return x * normal_distribution(x);
    case ACTIVATION_SILU:
        return x * sigmoid(x);
    case ACTIVATION_TANH:
        return hyperbolic_tangent(x);
    default:
        return sigmoid(x);
    }
}

INLINE vec slope_at(vec at, enum activation activation) {
    switch (activation) {
    case ACTIVATION_GELU:
        return gated_slope(1 / gelu_divisor(at), at * vec_fma(at * at, vec_splat(3 * gelu_cubic),
                                                              vec_splat(gelu_linear)));
    case ACTIVATION_GELU_ERF:
        return vec_fma(at, normal_density(at), normal_distribution(at));
    case ACTIVATION_SILU:
        return gated_slope(sigmoid(at), at);
    case ACTIVATION_TANH:
        return (1 - at) * (1 + at);
    default:
        return at * (1 - at);
    }
}

INLINE void forward(float *y, const float *x, size_t count, enum activation activation) {
    for (size_t i = 0; i < count; i += LANES)
        vec_store_upto(y + i, value_of(vec_load_upto(x + i, count - i), activation), count - i);
}

INLINE void backward(float *dx, const float *dy, const float *at, size_t count,
                     enum activation activation) {
    for (size_t i = 0; i < count; i += LANES) {
        size_t left = count - i;
        vec slope = slope_at(vec_load_upto(at + i, left), activation);
        vec_store_upto(dx + i, vec_load_upto(dy + i, left) * slope, left);
    }
}

/* The GELUs are cheap enough to gain from loops of their own. */
void fast_activation_forward(float *y, const float *x, size_t count, enum activation activation) {
    if (activation == ACTIVATION_GELU)
        forward(y, x, count, ACTIVATION_GELU);
    else if (activation == ACTIVATION_GELU_ERF)
        forward(y, x, count, ACTIVATION_GELU_ERF);
    else
        forward(y, x, count, activation);
}

void fast_activation_backward(float *dx, const float *dy, const float *at, size_t count,
                              enum activation activation) {
    if (activation == ACTIVATION_GELU)
        backward(dx, dy, at, count, ACTIVATION_GELU);
    else if (activation == ACTIVATION_GELU_ERF)
        backward(dx, dy, at, count, ACTIVATION_GELU_ERF);
    else
        backward(dx, dy, at, count, activation);
}
