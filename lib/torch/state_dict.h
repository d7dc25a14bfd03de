/* The weights of a torch.save file as a checked list, with an account of what else it holds. */
#pragma once

#include "torch/container.h"
#include "torch/rebuild.h"

struct torch_tensor {
    char *name;
    struct view view;        /* fits the storage */
    uint64_t storage_offset; /* in the file */
};

struct state_dict {
    struct torch_tensor *tensors;
    size_t count;
    struct record *records; /* the pickle and the storages in use, in the order of the file */
    size_t record_count;
    char *passed_over; /* a sentence, or NULL */
};

/* Fills a zeroed list, which needs state_dict_done even if this fails. It keeps nothing of the
 * container. A file without weights that can be taken is ERROR_UNSUPPORTED. */
bool state_dict_read(struct state_dict *weights, struct container *container, struct error *error);
void state_dict_done(struct state_dict *weights);
