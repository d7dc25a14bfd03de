/* GPUs that are simulated on the host, so that the CUDA engine and its kernels are tested on any
 * machine. It stands in for the sources in lib/device/cuda/platform, and is never installed.
 *
 * Work runs as late as a GPU might run it: only when the host waits for it, and that of another
 * stream only when the main one joins it. So a missing wait gives a wrong result here too.
 *
 *   SIMULATED_GPUS          the MiB of each, as "4096,4096", which is the default
 *   CUDA_VISIBLE_DEVICES    the UUIDs of those that are seen, as with real ones
 *   SIMULATED_GPU_FAULT     a file: a device fails if it is there when a graph is replayed */
#include <unistd.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <list>
#include <sstream>
#include <string>
#include <vector>

#include "module.cuh"

using kernel_list = std::vector<std::function<void()>>;

struct device_graph {
    kernel_list kernels;
    size_t marked; /* how many of those come before the mark */
};

struct device {
    const char *failure;
    std::vector<unsigned char> memory, pinned;
    std::list<device_graph> graphs;

    bool is_capturing;
    kernel_list streams[STREAM_COUNT];
    device_stream current;

    std::deque<std::function<void()>> queued;
    size_t awaited; /* how many of those the host would wait for */
};

const char *cuda_list(device_info *infos, size_t *count) {
    const char *sizes = getenv("SIMULATED_GPUS"), *visible = getenv("CUDA_VISIBLE_DEVICES");
    std::istringstream list(sizes ? sizes : "4096,4096");
    size_t found = 0, index = 0;
    for (std::string size; found < *count && std::getline(list, size, ','); index++) {
        device_info info = {"Simulated GPU", "", std::stoul(size) << 20, 90};
        snprintf(info.uuid, sizeof info.uuid, "GPU-%02zu", index);
        if (!visible || strstr(visible, info.uuid))
            infos[found++] = info;
    }
    *count = found;
    return found ? nullptr : "no CUDA-capable device is detected";
}

size_t cuda_library_version() {
    return 0;
}

device *cuda_open(size_t /*index*/, device_memory *memory) {
    auto *opened = new device();
    opened->memory.resize(memory->device_bytes);
    opened->pinned.resize(memory->pinned_bytes);
    memory->device = opened->memory.data();
    memory->pinned = opened->pinned.data();
    return opened;
}

void cuda_close(device *device) {
    delete device;
}

void queue(device *device, std::function<void()> kernel) {
    if (device->is_capturing)
        device->streams[device->current].push_back(std::move(kernel));
    else
        device->queued.push_back(std::move(kernel));
}

device_failure cuda_await(device *device) {
    for (; device->awaited > 0 && !device->failure; device->awaited--) {
        device->queued.front()();
        device->queued.pop_front();
    }
    return {device->failure, false};
}

device_failure cuda_copy(device *device, void *to, const void *from, size_t bytes) {
    queue(device, [=] { memcpy(to, from, bytes); });
    device->awaited = device->queued.size();
    return cuda_await(device);
}

void cuda_begin_graph(device *device) {
    device->is_capturing = true;
    device->graphs.emplace_back();
}

void cuda_mark(device *device) {
    assert(device->is_capturing);
    device->graphs.back().marked = device->streams[STREAM_MAIN].size();
}

device_graph *cuda_end_graph(device *device) {
    cuda_join_streams(device);
    device->is_capturing = false;
    device->graphs.back().kernels.swap(device->streams[STREAM_MAIN]);
    return &device->graphs.back();
}

void cuda_replay(device *device, device_graph *graph) {
    queue(device, [=] {
        const char *fault = getenv("SIMULATED_GPU_FAULT");
        if (fault && access(fault, F_OK) == 0)
            device->failure = "uncorrectable ECC error encountered";
    });
    device->awaited = device->queued.size() + graph->marked;
    for (const auto &kernel : graph->kernels)
        queue(device, std::cref(kernel));
}

void cuda_use_stream(device *device, device_stream stream) {
    assert(device->is_capturing);
    device->current = stream;
}

void cuda_join_streams(device *device) {
    device->current = STREAM_MAIN;
    for (int stream = STREAM_COUNT - 1; stream > STREAM_MAIN; stream--) {
        for (auto &kernel : device->streams[stream])
            queue(device, std::move(kernel));
        device->streams[stream].clear();
    }
}

/* An element of one of a product's matrices, which has that many `rows` before any transposition.
 */
static float element(const device_matrix &matrix, bool transposed, uint32_t which, uint32_t rows,
                     uint32_t columns, uint32_t row, uint32_t column) {
    return get(matrix.values, transposed ? (which * columns + column) * matrix.stride + row
                                         : (which * rows + row) * matrix.stride + column);
}

void library_matmul(device *device, device_product p) {
    assert(p.a.values.bfloat16 == p.b.values.bfloat16 &&
           (p.a.values.bfloat16 || !p.c.values.bfloat16));
    each(device, p.batch * p.m * p.n, [=](uint32_t index) {
        const uint32_t j = index % p.n, i = index / p.n % p.m, which = index / p.n / p.m;
        double sum = 0;
        for (uint32_t k = 0; k < p.k; k++)
            sum += element(p.a, p.transpose_a, which, p.m, p.k, i, k) *
                   element(p.b, p.transpose_b, which, p.k, p.n, k, j);
        put(p.c.values, (which * p.m + i) * p.c.stride + j, p.factor * static_cast<float>(sum));
    });
}
