/* Stands in for lib/device/cuda/platform/launch.cuh. A warp has one lane here, so that a kernel is
 * a plain loop. */
#pragma once

#include <cstring>
#include <functional>

#define __device__ /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

constexpr uint32_t WARP = 1;
constexpr size_t DEVICE_OWN_BYTES = 1 << 20;

inline float from_bfloat16(uint16_t bits) {
    const uint32_t wide = static_cast<uint32_t>(bits) << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

inline uint16_t to_bfloat16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? 0x7fff : static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

inline float warp_sum(float value) {
    return value;
}

inline float warp_max(float value) {
    return value;
}

void queue(device *device, std::function<void()> kernel);

/* It goes backwards, since a kernel must not count on an order. */
template <class Function> void each(device *device, uint32_t count, Function function) {
    queue(device, [=] {
        for (uint32_t i = count; i-- > 0;)
            function(i);
    });
}

template <class Function> void each_row(device *device, uint32_t rows, Function function) {
    each(device, rows, [=](uint32_t row) { function(row, 0); });
}

template <class Term, class Finish>
void each_column_sum(device *device, uint32_t rows, uint32_t columns, Term term, Finish finish) {
    each(device, columns, [=](uint32_t column) {
        sum_pair sum = {0, 0};
        for (uint32_t row = 0; row < rows; row++) {
            const sum_pair own = term(row, column);
            sum = {sum.first + own.first, sum.second + own.second};
        }
        finish(column, sum);
    });
}
