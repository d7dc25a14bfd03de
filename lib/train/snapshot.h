/* A copy of a stage's state in host memory, as a checkpoint holds it. The saver writes files from
 * it while the engine goes on training. */
#pragma once

#include "train/stage.h"

struct snapshot {
    struct arena memory;
    size_t used_bytes;
    struct tensor_list tensors; /* under their names in a file; the weights come first */
    size_t weight_count;
};

/* The most memory that a snapshot of a planned stage can take. */
size_t snapshot_size_bytes(const struct stage *stage);

bool snapshot_init(struct snapshot *snapshot, size_t size_bytes, struct error *error);
void snapshot_done(struct snapshot *snapshot);

/* Replace its contents with the weights alone, or with all that a run needs to resume. Both leave
 * out the weights in the stage's base. */
bool snapshot_take_weights(struct snapshot *snapshot, const struct stage *stage,
                           struct error *error);
bool snapshot_take(struct snapshot *snapshot, const struct stage *stage, struct error *error);

/* The first tensor that holds a NaN or an infinity, or NULL. */
const struct tensor *snapshot_find_not_finite(const struct snapshot *snapshot);
