/* Finding and opening GPUs, and their memory, streams and graphs. */
#include <cstdio>

#include "module.cuh"

bool check(device *device, cudaError_t status) {
    if (status != cudaSuccess && device->failure.empty()) {
        device->failure = cudaGetErrorString(status);
        device->kind = status == cudaErrorMemoryAllocation ? DEVICE_LACKS_MEMORY : DEVICE_FAULTED;
    }
    return device->failure.empty();
}

bool check(device *device, cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS && device->failure.empty()) {
        device->failure = std::string("cuBLAS: ") + cublasLtGetStatusString(status);
        device->kind = status == CUBLAS_STATUS_ALLOC_FAILED ? DEVICE_LACKS_MEMORY : DEVICE_FAULTED;
    }
    return device->failure.empty();
}

static device_failure failure_of(const device *device) {
    return {device->failure.empty() ? nullptr : device->failure.c_str(), device->kind};
}

/* The current GPU belongs to the thread, and a device may change threads between two steps. */
static bool enter(device *device) {
    return check(device, cudaSetDevice(device->index));
}

static void describe(device_info *info, const cudaDeviceProp &properties) {
    snprintf(info->name, sizeof info->name, "%.63s", properties.name);
    char *at = info->uuid + sprintf(info->uuid, "GPU");
    for (int i = 0; i < 16; i++)
        at += sprintf(at, i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x",
                      static_cast<unsigned char>(properties.uuid.bytes[i]));
    info->memory_bytes = properties.totalGlobalMem;
    info->capability = 10 * properties.major + properties.minor;
}

const char *cuda_list(device_info *infos, size_t *count) {
    int driver = 0, present = 0;
    if (cudaDriverGetVersion(&driver) == cudaSuccess && driver == 0)
        return "NVIDIA's driver is not installed";
    cudaError_t status = cudaGetDeviceCount(&present);
    *count = std::min(*count, static_cast<size_t>(present));
    for (size_t i = 0; status == cudaSuccess && i < *count; i++) {
        cudaDeviceProp properties = {};
        status = cudaGetDeviceProperties(&properties, static_cast<int>(i));
        describe(&infos[i], properties);
    }
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

size_t cuda_library_version() {
    return cublasLtGetVersion();
}

static bool create_streams(device *device) {
    for (cudaStream_t &stream : device->streams)
        if (!check(device, cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)))
            return false;
    return check(device, cudaEventCreateWithFlags(&device->mark, cudaEventDisableTiming)) &&
           check(device, cudaEventCreateWithFlags(&device->fork, cudaEventDisableTiming));
}

device *cuda_open(size_t index, device_memory *memory) {
    device *device = new struct device();
    device->index = static_cast<int>(index);
    const size_t bytes = DEVICE_OWN_BYTES + memory->device_bytes;
    if (!enter(device) || !create_streams(device) ||
        !check(device, cublasLtCreate(&device->cublas)) ||
        !check(device, cudaMalloc(&device->memory, bytes)) ||
        !check(device, cudaMallocHost(&device->pinned, memory->pinned_bytes)))
        return device;
    check(device, cudaMemsetAsync(device->memory, 0, bytes, stream_of(device)));
    memset(device->pinned, 0, memory->pinned_bytes);
    memory->device = device->memory + DEVICE_OWN_BYTES;
    memory->pinned = device->pinned;
    return device;
}

void cuda_close(device *device) {
    cudaSetDevice(device->index);
    if (device->streams[STREAM_MAIN])
        cudaStreamSynchronize(device->streams[STREAM_MAIN]);
    for (cudaGraphExec_t graph : device->graphs)
        cudaGraphExecDestroy(graph);
    for (cudaEvent_t event : {device->mark, device->fork})
        if (event)
            cudaEventDestroy(event);
    for (cudaStream_t stream : device->streams)
        if (stream)
            cudaStreamDestroy(stream);
    if (device->cublas)
        cublasLtDestroy(device->cublas);
    cudaFreeHost(device->pinned);
    cudaFree(device->memory);
    delete device;
}

device_failure cuda_copy(device *device, void *to, const void *from, size_t bytes) {
    if (enter(device) &&
        check(device, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_of(device))))
        check(device, cudaStreamSynchronize(stream_of(device)));
    return failure_of(device);
}

device_failure cuda_await(device *device) {
    if (device->failure.empty())
        check(device, cudaEventSynchronize(device->mark));
    return failure_of(device);
}

/* The relaxed mode lets other threads go on with their own devices meanwhile. */
void cuda_begin_graph(device *device) {
    if (enter(device))
        check(device, cudaStreamBeginCapture(stream_of(device), cudaStreamCaptureModeRelaxed));
}

device_graph *cuda_end_graph(device *device) {
    cuda_join_streams(device);
    cudaGraph_t captured = nullptr;
    cudaGraphExec_t graph = nullptr;
    if (check(device, cudaStreamEndCapture(stream_of(device), &captured)) &&
        check(device, cudaGraphInstantiate(&graph, captured)))
        device->graphs.push_back(graph);
    if (captured)
        cudaGraphDestroy(captured);
    return reinterpret_cast<device_graph *>(graph);
}

void cuda_replay(device *device, device_graph *graph) {
    if (enter(device))
        check(device, cudaGraphLaunch(reinterpret_cast<cudaGraphExec_t>(graph), stream_of(device)));
}

static void follow(device *device, int follower, int leader) {
    if (device->failure.empty() &&
        check(device, cudaEventRecord(device->fork, device->streams[leader])))
        check(device, cudaStreamWaitEvent(device->streams[follower], device->fork));
}

void cuda_use_stream(device *device, device_stream stream) {
    device->current = stream;
    if (stream == STREAM_MAIN)
        return;
    follow(device, stream, STREAM_MAIN);
    device->is_forked[stream] = true;
}

void cuda_join_streams(device *device) {
    device->current = STREAM_MAIN;
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        if (device->is_forked[stream])
            follow(device, STREAM_MAIN, stream);
        device->is_forked[stream] = false;
    }
}

/* The event is recorded beside the main stream, so that the kernels after it need not wait for
 * that. */
void cuda_mark(device *device) {
    cuda_use_stream(device, STREAM_VECTORS);
    check(device,
          cudaEventRecordWithFlags(device->mark, stream_of(device), cudaEventRecordExternal));
    cuda_use_stream(device, STREAM_MAIN);
}
