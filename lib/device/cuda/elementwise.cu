/* The kernels that compute each element by itself. */
#include "module.cuh"

void cuda_fetch(device *device, void *to, const void *from, size_t bytes) {
    each(device, static_cast<uint32_t>(bytes / sizeof(wide_word)), [=] __device__(uint32_t i) {
        static_cast<wide_word *>(to)[i] = static_cast<const wide_word *>(from)[i];
    });
}

void cuda_fill(device *device, device_array y, float value, uint32_t count) {
    each(device, count, [=] __device__(uint32_t i) { put(y, i, value); });
}

void cuda_assign(device *device, device_matrix y, device_matrix x, uint32_t rows,
                 uint32_t columns) {
    const divisor width(columns);
    each(device, rows * columns, [=] __device__(uint32_t i) {
        const uint32_t row = i / width, column = i % width;
        put(y.values, row * y.stride + column, get(x.values, row * x.stride + column));
    });
}

void cuda_add(device *device, device_array y, device_array a, device_broadcast b, uint32_t count) {
    const divisor repeat(b.repeat), period(b.period);
    each(device, count,
         [=] __device__(uint32_t i) { put(y, i, get(a, i) + get(b.values, i / repeat % period)); });
}

void cuda_multiply(device *device, device_array y, device_array a, device_broadcast b,
                   uint32_t count) {
    const divisor repeat(b.repeat), period(b.period);
    each(device, count,
         [=] __device__(uint32_t i) { put(y, i, get(a, i) * get(b.values, i / repeat % period)); });
}

void cuda_affine(device *device, device_array y, device_array x, device_affine affine,
                 uint32_t count) {
    const divisor channels(affine.channels);
    each(device, count, [=] __device__(uint32_t i) {
        const uint32_t c = i % channels;
        put(y, i, (get(x, i) - affine.means[c]) * affine.factors[c] + affine.shift);
    });
}

void cuda_piecewise_linear(device *device, device_array y, device_matrix x,
                           const device_segment *segments, uint32_t rows, uint32_t columns) {
    each(device, rows * columns, [=] __device__(uint32_t i) {
        const device_segment segment = segments[i % columns];
        const float value = get(x.values, i / columns * x.stride + segment.source);
        const float along = (value - segment.middle) * segment.slope;
        put(y, i, fminf(fmaxf(along, -segment.bound), segment.bound));
    });
}

constexpr float ROOT_OF_HALF = 0.70710678F, ROOT_OF_2_OVER_PI = 0.79788456F, GELU_CUBIC = 0.044715F;

/* The form of GELU with tanh is x times this, since (1 + tanh(u)) / 2 is sigmoid(2u). */
__device__ static float gelu_gate(float x) {
    return sigmoid(2 * ROOT_OF_2_OVER_PI * (x + GELU_CUBIC * x * x * x));
}

__device__ static float normal_distribution(float x) {
    return erfcf(-x * ROOT_OF_HALF) / 2;
}

__device__ static float activate(device_activation activation, float x) {
    switch (activation) {
    case DEVICE_RELU:
        return x < 0 ? 0 : x;
    case DEVICE_GELU:
        return x * gelu_gate(x);
    case DEVICE_GELU_ERF:
        return x * normal_distribution(x);
    case DEVICE_SILU:
        return x * sigmoid(x);
    case DEVICE_TANH:
        return tanhf(x);
    default:
        return sigmoid(x);
    }
}

__device__ static float slope(device_activation activation, float x) {
    switch (activation) {
    case DEVICE_RELU:
        return x > 0 ? 1 : 0;
    case DEVICE_GELU: {
        const float gate = gelu_gate(x), bend = gate * (1 - gate);
        return bend > 0 ? gate + 2 * ROOT_OF_2_OVER_PI * (1 + 3 * GELU_CUBIC * x * x) * x * bend
                        : gate;
    }
    case DEVICE_GELU_ERF:
        return normal_distribution(x) + x * expf(-x * x / 2) * (ROOT_OF_2_OVER_PI / 2);
    case DEVICE_SILU:
        return sigmoid(x) * (1 + x * sigmoid(-x));
    case DEVICE_TANH:
        return 4 * sigmoid(2 * x) * sigmoid(-2 * x);
    default:
        return sigmoid(x) * sigmoid(-x);
    }
}

void cuda_activate(device *device, device_array y, device_array x, device_activation activation,
                   uint32_t count) {
    each(device, count, [=] __device__(uint32_t i) { put(y, i, activate(activation, get(x, i))); });
}

void cuda_activate_backward(device *device, device_array dx, device_array dy, device_array x,
                            device_activation activation, uint32_t count) {
    each(device, count,
         [=] __device__(uint32_t i) { put(dx, i, get(dy, i) * slope(activation, get(x, i))); });
}

void cuda_dropout(device *device, device_array y, device_array x, const uint64_t *keys, float rate,
                  uint32_t rows, uint32_t columns) {
    const auto threshold = static_cast<uint32_t>(rate * 0x1p24F);
    const float factor = 1 / (1 - rate);
    const divisor width(columns);
    each(device, rows * columns, [=] __device__(uint32_t i) {
        const uint64_t key = keys[i / width];
        uint32_t hash = i % width * 0x9e3779b9 + static_cast<uint32_t>(key);
        hash = (hash ^ hash >> 16) * 0x85ebca6b + static_cast<uint32_t>(key >> 32);
        hash = (hash ^ hash >> 13) * 0xc2b2ae35;
        put(y, i, hash >> 8 < threshold ? 0 : get(x, i) * factor);
    });
}
