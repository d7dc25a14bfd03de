/* What the files of the CUDA module share.
 *
 * A kernel is a lambda, handed to one of the three patterns of launch.cuh. That header and the two
 * sources beside it, in platform/, are all that touches CUDA. tests/simulated_gpu replaces them,
 * and so runs the same kernels on a machine without a GPU. */
#pragma once

#include <math.h>

#include "device/device.h"

#define DECLARE_CALL(name) device_##name##_call cuda_##name;
DEVICE_CALL_LIST(DECLARE_CALL)
#undef DECLARE_CALL

/* Two sums that are taken in one pass. */
struct sum_pair {
    double first, second;
};

#include "launch.cuh"

/* The platform's matrix product, which ignores the epilogue. */
void library_matmul(device *device, device_product product);

/* The most that a thread loads at once. */
struct alignas(16) wide_word {
    float floats[4];
};

__device__ inline float get(const device_array &array, uint32_t index) {
    return array.bfloat16 ? from_bfloat16(static_cast<const uint16_t *>(array.data)[index])
                          : static_cast<const float *>(array.data)[index];
}

/* The value of an optional array. */
__device__ inline float get_or(const device_array &array, uint32_t index, float absent) {
    return array.data ? get(array, index) : absent;
}

__device__ inline void put(const device_array &array, uint32_t index, float value) {
    if (array.adds)
        value += get(array, index);
    if (array.bfloat16)
        static_cast<uint16_t *>(array.data)[index] = to_bfloat16(value);
    else
        static_cast<float *>(array.data)[index] = value;
}

__device__ inline void put_if_wanted(const device_array &array, uint32_t index, float value) {
    if (array.data)
        put(array, index, value);
}

__device__ inline float finish(const device_epilogue &epilogue, uint32_t column, float value) {
    value += get_or(epilogue.bias, column, 0);
    return epilogue.relu && value < 0 ? 0 : value;
}

/* A GPU has no instruction that divides integers, and indices need many divisions. So the host
 * turns each size into a product and a shift, which are exact below 2^31 (Granlund and Montgomery).
 */
struct divisor {
    uint32_t size, multiplier, shift = 0;

    explicit divisor(uint32_t value) : size(value) {
        while (uint64_t{1} << shift < size)
            shift++;
        multiplier = static_cast<uint32_t>((((uint64_t{1} << shift) - size) << 32) / size + 1);
    }
};

__device__ inline uint32_t operator/(uint32_t index, const divisor &by) {
    return (static_cast<uint32_t>(uint64_t{index} * by.multiplier >> 32) + index) >> by.shift;
}

__device__ inline uint32_t operator%(uint32_t index, const divisor &by) {
    return index - index / by * by.size;
}

/* Returns the index along an array's last axis, and leaves that of the axes before it. */
__device__ inline uint32_t take_axis(uint32_t &index, const divisor &axis) {
    const uint32_t along = index % axis;
    index = index / axis;
    return along;
}

__device__ inline float sigmoid(float x) {
    const float small = expf(-fabsf(x));
    return (x < 0 ? small : 1) / (1 + small);
}

/* Whether `value` takes the place of the largest so far. NaN does, so that it shows in the loss. */
__device__ inline bool beats(float value, float largest) {
    return value > largest || isnan(value);
}
