/* An open GPU. */
#pragma once

#include <cublasLt.h>
#include <cuda_runtime.h>

#include <string>
#include <vector>

enum : size_t {
    WORKSPACE_BYTES = 32 << 20, /* of each stream; cuBLAS picks its algorithms by this size */
    DEVICE_OWN_BYTES = STREAM_COUNT * WORKSPACE_BYTES,
};

struct device {
    int index;
    std::string failure; /* the first */
    device_failure_kind kind;

    unsigned char *memory, *pinned; /* the former starts with the streams' workspaces */
    cublasLtHandle_t cublas;
    cudaEvent_t mark, fork;
    std::vector<cudaGraphExec_t> graphs;

    cudaStream_t streams[STREAM_COUNT];
    bool is_forked[STREAM_COUNT]; /* it has work that the main stream has not joined */
    device_stream current;
};

/* Both return whether the device is still sound. */
bool check(device *device, cudaError_t status);
bool check(device *device, cublasStatus_t status);

inline cudaStream_t stream_of(const device *device) {
    return device->streams[device->current];
}

inline void *workspace_of(const device *device) {
    return device->memory + device->current * WORKSPACE_BYTES;
}
