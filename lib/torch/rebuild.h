/* What PyTorch's own globals mean: which of a pickle's values are storages and tensors. */
#pragma once

#include "base/shape.h"
#include "torch/value.h"

struct element_type {
    const char *name;    /* as in torch.float32 */
    const char *storage; /* the class of its storages, or NULL if it has none of its own */
    size_t size_bytes;
    enum dtype dtype; /* DTYPE_COUNT if traind has no such type */
};

struct storage {
    const char *key; /* borrowed from the pickle */
    const struct element_type *type;
    size_t count; /* of elements */
};

/* Fails unless the value is the persistent id of a storage. */
bool rebuild_storage(struct storage *storage, const struct pickle_value *value);

/* A tensor as a view of a storage. The offset and the strides are in elements of `type`. */
struct view {
    const struct element_type *type;
    size_t offset;
    size_t rank; /* beyond RANK_MAX, the shape and the strides are left empty */
    struct shape shape;
    size_t strides[RANK_MAX];
};

struct rebuilt {
    enum {
        REBUILT_NO_TENSOR,
        REBUILT_DENSE,
        REBUILT_SPECIAL,
        REBUILT_MALFORMED
    } kind;
    struct storage storage; /* of a dense tensor */
    struct view view;
    const char *special; /* what else it is, as in "a sparse tensor" */
};

struct rebuilt rebuild_tensor(const struct pickle_value *value);

/* Whether a global is among those that tensors and plain containers are made of. */
bool rebuild_knows(const char *global);
