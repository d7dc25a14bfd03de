/* A network's parameters on a GPU, with their gradients, their averages and the optimizer's state.
 *
 * Each of those is one array, in which a parameter has the same place. The trained parameters come
 * first, where the optimizer would put them, so one kernel updates them all. */
#pragma once

#include "device/device.h"
#include "engine/network/network.h"

struct device_weights {
    const struct network *network;
    bool trains, has_halves;
    size_t *places, *mark_places; /* by parameter; the latter is 0 unless it is sparse */
    size_t count, trained_count;
    size_t gradient_count; /* with the marks of the sparse tables, which follow the gradients */

    /* Set by device_weights_place. Any that is not needed is NULL. */
    float *values, *gradients, *slots, *averages;
    uint16_t *halves, *average_halves; /* copies in bfloat16, for products */
    uint32_t *owners;
    double *squares;
};

/* Borrows a network that has adopted its plan. */
void device_weights_init(struct device_weights *weights, const struct network *network);
void device_weights_done(struct device_weights *weights);

/* With a base, it also points the network's parameters, averages and optimizer at the device. */
void device_weights_place(struct device_weights *weights, struct arena_layout *layout);

/* Queues what gives the optimizer's state its first values, and returns any failure. `room` is for
 * device_weights_room_bytes. */
struct device_failure device_weights_start(const struct device_weights *weights,
                                           const struct device_module *gpu, struct device *device,
                                           void *room);
/* Enough of the host's memory for that, and for any parameter. */
size_t device_weights_room_bytes(const struct device_weights *weights);

/* The values that training uses, or evaluation, in float32 or in the type of products. */
struct device_array device_weights_of(const struct device_weights *weights,
                                      const struct param *param, bool training, bool for_product);

/* Queues the making of the copies in bfloat16, which an update keeps up from then on. */
void device_weights_narrow(const struct device_weights *weights, const struct device_module *gpu,
                           struct device *device);

/* Writes a step for each parameter, once the optimizer has begun the update with that index. */
void device_weights_stage(const struct device_weights *weights, struct device_param_step *steps,
                          uint64_t index);
/* The update, given the device's copy of those. */
struct device_update device_weights_update(const struct device_weights *weights,
                                           const struct device_param_step *steps);
