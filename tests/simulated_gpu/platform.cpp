/* GPUs that are simulated on the host, so that the CUDA engine and its kernels are tested on any
 * machine. It stands in for the sources in lib/device/cuda/platform, and is never installed.
 *
 * Work runs as late as a GPU might run it: only when the host waits for it, and that of another
 * stream only when the main one joins it. So a missing wait gives a wrong result here too. The
 * device's memory can be touched only meanwhile.
 *
 *   SIMULATED_GPUS          the MiB of each, as "4096,4096", which is the default
 *   CUDA_VISIBLE_DEVICES    the UUIDs of those that are seen, as with real ones
 *   SIMULATED_GPU_FAULTS    a folder, whose files cause faults while they are there: "UUID.fails"
 * in a replay, "UUID.full" in opening, and "hangs" in listing the GPUs */
#include <sys/mman.h>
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
    std::string uuid;
    device_failure failure;
    void *memory;
    size_t memory_bytes;
    std::vector<unsigned char> pinned;
    std::list<device_graph> graphs;

    bool is_capturing;
    kernel_list streams[STREAM_COUNT];
    device_stream current;

    std::deque<std::function<void()>> queued;
    size_t awaited; /* how many of those the host would wait for */
};

static bool has_fault(const std::string &name) {
    const char *folder = getenv("SIMULATED_GPU_FAULTS");
    return folder && access((folder + ("/" + name)).c_str(), F_OK) == 0;
}

const char *cuda_list(device_info *infos, size_t *count) {
    while (has_fault("hangs"))
        usleep(10000);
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

device *cuda_open(size_t index, device_memory *memory) {
    std::vector<device_info> infos(index + 1);
    size_t count = infos.size();
    cuda_list(infos.data(), &count);
    auto *opened = new device();
    opened->uuid = infos[index].uuid;
    if (has_fault(opened->uuid + ".full"))
        opened->failure = {"out of memory", DEVICE_LACKS_MEMORY};
    opened->memory_bytes = memory->device_bytes;
    opened->memory =
        mmap(nullptr, opened->memory_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    opened->pinned.resize(memory->pinned_bytes);
    memory->device = static_cast<unsigned char *>(opened->memory);
    memory->pinned = opened->pinned.data();
    return opened;
}

void cuda_close(device *device) {
    munmap(device->memory, device->memory_bytes);
    delete device;
}

void queue(device *device, std::function<void()> kernel) {
    if (device->is_capturing)
        device->streams[device->current].push_back(std::move(kernel));
    else
        device->queued.push_back(std::move(kernel));
}

device_failure cuda_await(device *device) {
    mprotect(device->memory, device->memory_bytes, PROT_READ | PROT_WRITE);
    for (; device->awaited > 0 && !device->failure.reason; device->awaited--) {
        device->queued.front()();
        device->queued.pop_front();
    }
    mprotect(device->memory, device->memory_bytes, PROT_NONE);
    return device->failure;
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
        if (has_fault(device->uuid + ".fails"))
            device->failure = {"uncorrectable ECC error encountered", DEVICE_FAULTED};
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
