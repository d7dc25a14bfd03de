/* The three patterns in which kernels run, and what they may use of the hardware.
 *
 *   each(device, count, f)                      f(i), on a thread for each i
 *   each_row(device, rows, f)                   f(row, lane), on a warp for each row
 *   each_column_sum(device, rows, columns, term, finish)
 *                                               finish(column, the sum of term(row, column)) */
#pragma once

#include <cuda_bf16.h>

#include <algorithm>

#include "runtime.cuh"

constexpr uint32_t WARP = 32, BLOCK = 256;

__device__ inline float from_bfloat16(uint16_t bits) {
    return __uint_as_float(static_cast<uint32_t>(bits) << 16);
}

__device__ inline uint16_t to_bfloat16(float value) {
    return __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

/* All the lanes of a warp call these together, and all get the same bits. */
__device__ inline float warp_sum(float value) {
    for (uint32_t distance = WARP / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(~0U, value, distance);
    return value;
}

__device__ inline float warp_max(float value) {
    for (uint32_t distance = WARP / 2; distance > 0; distance /= 2)
        value = fmaxf(value, __shfl_xor_sync(~0U, value, distance));
    return value;
}

inline uint32_t divide_up(uint32_t count, uint32_t size) {
    return count / size + (count % size != 0);
}

template <class... Arguments>
void launch(device *device, dim3 grid, dim3 block, void (*kernel)(Arguments...),
            Arguments... arguments) {
    const cudaLaunchConfig_t config = {grid, block, 0, stream_of(device), nullptr, 0};
    if (grid.x > 0 && device->failure.empty())
        check(device, cudaLaunchKernelEx(&config, kernel, arguments...));
}

template <class Function> __global__ void each_kernel(uint32_t count, Function function) {
    const uint32_t index = blockIdx.x * BLOCK + threadIdx.x;
    if (index < count)
        function(index);
}

template <class Function> void each(device *device, uint32_t count, Function function) {
    launch(device, divide_up(count, BLOCK), BLOCK, each_kernel<Function>, count, function);
}

template <class Function> __global__ void each_row_kernel(uint32_t rows, Function function) {
    const uint32_t row = blockIdx.x * blockDim.y + threadIdx.y;
    if (row < rows)
        function(row, threadIdx.x);
}

template <class Function> void each_row(device *device, uint32_t rows, Function function) {
    constexpr uint32_t warps = 4;
    launch(device, divide_up(rows, warps), dim3(WARP, warps), each_row_kernel<Function>, rows,
           function);
}

/* A block sums WARP columns, with each of its SUM_WARPS warps taking rows in turn. Many rows are
 * shared among several blocks, whose sums a second launch adds up. */
constexpr uint32_t SUM_WARPS = 16, SUM_ROWS_UNSPLIT = 512, SUM_ROWS_MIN = 128;
constexpr uint32_t SUM_BLOCKS_MAX = 1024;

template <class Term, class Finish>
__global__ void column_sum_kernel(uint32_t rows, uint32_t columns, Term term, Finish finish) {
    __shared__ sum_pair sums[SUM_WARPS][WARP];
    const uint32_t column = blockIdx.x * WARP + threadIdx.x;
    sum_pair sum = {0, 0};
    if (column < columns) {
#pragma unroll 4
        for (uint32_t row = blockIdx.y * SUM_WARPS + threadIdx.y; row < rows;
             row += gridDim.y * SUM_WARPS) {
            const sum_pair own = term(row, column);
            sum = {sum.first + own.first, sum.second + own.second};
        }
    }
    sums[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y > 0 || column >= columns)
        return;
    for (uint32_t warp = 1; warp < SUM_WARPS; warp++) {
        const sum_pair other = sums[warp][threadIdx.x];
        sum = {sum.first + other.first, sum.second + other.second};
    }
    finish(column, sum);
}

/* The `finish` of the first launch, and the `term` of the second. */
struct partial_sums {
    sum_pair *sums;
    uint32_t columns;

    __device__ void operator()(uint32_t column, sum_pair sum) const {
        sums[blockIdx.y * columns + column] = sum;
    }
    __device__ sum_pair operator()(uint32_t part, uint32_t column) const {
        return sums[part * columns + column];
    }
};

template <class Term, class Finish>
void each_column_sum(device *device, uint32_t rows, uint32_t columns, Term term, Finish finish) {
    static_assert(SUM_BLOCKS_MAX * WARP * sizeof(sum_pair) <= WORKSPACE_BYTES);
    const dim3 block(WARP, SUM_WARPS);
    const uint32_t tiles = divide_up(columns, WARP);
    const uint32_t parts =
        std::min({rows / SUM_ROWS_MIN, SUM_BLOCKS_MAX / tiles, SUM_ROWS_UNSPLIT});
    if (rows <= SUM_ROWS_UNSPLIT || parts <= 1) {
        launch(device, tiles, block, column_sum_kernel<Term, Finish>, rows, columns, term, finish);
        return;
    }
    const partial_sums partial = {static_cast<sum_pair *>(workspace_of(device)), columns};
    launch(device, dim3(tiles, parts), block, column_sum_kernel<Term, partial_sums>, rows, columns,
           term, partial);
    launch(device, tiles, block, column_sum_kernel<partial_sums, Finish>, parts, columns, partial,
           finish);
}
