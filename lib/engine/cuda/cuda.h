/* The engine of neural networks on a GPU. It has the graph and the optimizer of the CPU's engine,
 * and the same state under the same names, but all of that lies on the device, and whole operators
 * compute it there. Only lib/engine includes this header.
 *
 * The first batch of each shape is captured as a graph, which is replayed from then on. A step
 * waits only for its forward pass, whose results it must tally. It returns with the backward pass
 * and the update still running, so the host prepares the next batch meanwhile. */
#pragma once

#include "device/gpus.h"
#include "engine/cuda/staging.h"

extern const struct engine_type cuda_engine;

struct captured_pass {
    struct batch_shape shape;
    struct device_graph *graph; /* its mark follows the forward pass */
};

struct cuda_network {
    struct network network; /* the `value` of a parameter is an address on the device */

    /* Set by `plan`. */
    const struct gpus *gpus;
    size_t gpu_index; /* among those */
    struct device_plan plan;
    struct device_weights weights;
    struct staging staging;
    struct device_memory memory;

    /* Set by `start`. */
    const struct device_module *gpu;
    struct device *device;
    void *results;  /* pinned: the losses, or the tokens' results */
    float *outputs; /* pinned */
    struct arena host_memory;
    void *room;               /* through which a tensor goes to the device */
    float *inputs;            /* of the last batch, if the plan keeps them */
    float *gradients, *inbox; /* with several workers: a block for each */

    bool halves_are_stale; /* a weight has been set since the copies in bfloat16 were made */
    struct captured_pass *passes;
    size_t pass_count;
    struct device_graph *update; /* only where a backward pass does not end with it */
};

static inline struct cuda_network *cuda_of(const struct engine *engine) {
    return OWNER_OF(engine, struct cuda_network, network.engine);
}

/* Succeeds if there is no failure, and otherwise words it for the user. */
bool cuda_check(const struct cuda_network *cuda, struct device_failure failure,
                struct error *error);

/* capture.c. The graph for the batch that was staged last, which has that shape. */
struct device_graph *cuda_capture_pass(struct cuda_network *cuda, struct batch_shape shape);
struct device_graph *cuda_capture_update(struct cuda_network *cuda);

/* step.c; engine/engine.h has the contracts of the operations. */
size_t cuda_block_floats(const struct cuda_network *cuda);
bool cuda_train_step(struct engine *engine, const struct engine_step *step, bool *changed_early,
                     struct error *error);
bool cuda_forward(struct engine *engine, struct batch_result *result, struct feed feed, size_t rows,
                  struct team *team, struct error *error);
