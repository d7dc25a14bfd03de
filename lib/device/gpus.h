/* The GPUs that this process can use, and the module that drives them. Any thread. */
#pragma once

#include "base/error.h"
#include "device/device.h"

enum {
    GPUS_MAX = 16,
    /* What the driver and cuBLAS take in a process that computes, of the GPU and of the host. */
    GPU_PROCESS_BYTES = 1 << 30,
    GPU_PROCESS_HOST_BYTES = 512 << 20,
};

struct gpus {
    const struct device_module *module;
    size_t count; /* at least 1 */
    struct device_info infos[GPUS_MAX];
    size_t indices[GPUS_MAX]; /* by which the module opens them */
    char library[32];         /* as "cuBLAS 13.0.2" */
};

/* Fails with the reason if there is none. The first call loads the module and asks the driver,
 * which can take seconds, and its answer holds for the life of the process. It takes none of any
 * GPU's memory. */
const struct gpus *gpus_find(struct error *error);

/* The same if an earlier call has found any, and otherwise NULL. It never waits. */
const struct gpus *gpus_found(void);

/* Once some are found: refuses, with both figures, what not even the largest could hold. */
bool gpus_check_memory(size_t bytes, struct error *error);
