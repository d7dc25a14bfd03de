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

/* Returns the index along an array's last axis, and leaves that of the axes before it. */
__device__ inline uint32_t take_axis(uint32_t &index, uint32_t size) {
    const uint32_t along = index % size;
    index /= size;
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
