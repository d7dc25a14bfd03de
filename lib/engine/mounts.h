/* The state of an engine that is made of others. Each part of an inner engine's state is mounted in
 * a part of the outer one's, under a prefix. */
#pragma once

#include "engine/engine.h"

struct mount {
    enum state_part part; /* of the outer engine */
    struct key_path prefix;

    /* Either a part of an engine's state, */
    struct engine *engine;
    enum state_part inner_part;
    /* While this is not NULL and points to true, that part is of no more use, and its tensors are
     * listed without values. Resizing them sets it. */
    bool *is_dropped;

    /* or one array in host memory, whose name is the prefix. It is NULL before `start`. */
    void *const *values;
    enum dtype dtype;
    struct shape shape;
};

struct mounts {
    struct mount *items;
    size_t count;
};

void mounts_add(struct mounts *mounts, struct mount mount);
void mounts_done(struct mounts *mounts);

/* The operations of an engine that has `mounts`. */
void mounts_list(const struct engine *outer, enum state_part part, struct tensor_list *list);
bool mounts_get(const struct engine *outer, const struct tensor *tensor, size_t offset_bytes,
                size_t size_bytes, void *out, struct error *error);
bool mounts_set(struct engine *outer, const struct tensor *tensor,
                const struct tensor_writer *writer, struct error *error);
void mounts_resize(struct engine *outer, const struct tensor *tensor, const struct shape *shape);
struct weight_role mounts_weight_role(const struct engine *outer, const char *name);

/* The mount that a listed tensor is of. */
const struct mount *mounts_of(const struct engine *outer, const struct tensor *tensor);
