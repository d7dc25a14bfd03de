/* What the host prepares for a batch: the update's steps, the fields, and whatever the operators
 * stage. It lies end to end in pinned memory, and a graph's first kernel fetches it to the same
 * offsets on the device. Two batches of one shape have the same offsets. */
#pragma once

#include "engine/cuda/plan.h"

struct staging {
    const struct device_plan *plan;
    unsigned char *host, *device; /* the owner's, each of `capacity_bytes` */
    void *host_scratch;           /* likewise, of the plan's `host_scratch_bytes` */
    size_t capacity_bytes;

    /* Offsets for the last batch. The steps are at 0. */
    size_t numbers[FIELD_COUNT], ids[FIELD_COUNT];
    size_t *of_nodes;
    size_t used_bytes;
};

/* Borrows a plan that has been placed. */
void staging_init(struct staging *staging, const struct device_plan *plan);
void staging_done(struct staging *staging);

/* The most threads that reading a batch can use. */
size_t staging_useful_threads(const struct staging *staging);

/* Reads the batch from its feed and has the operators stage theirs. The device must be done with
 * fetching the one before. Sets the shape's `rows` and `length`. */
void staging_fill(struct staging *staging, struct batch_shape *shape, const struct batch *batch,
                  struct team *team);

/* How many of a batch's labels are tokens that count. It overwrites the last batch. */
size_t staging_count_tokens(struct staging *staging, const struct batch *batch);

/* In `memory`, which is the host's or the device's: the ids that a node reads, or NULL. */
const int32_t *staging_ids(const struct staging *staging, const unsigned char *memory,
                           const struct node *node);
