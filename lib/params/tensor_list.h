/* The arrays that make up a state, by name: what a checkpoint saves and restores. */
#pragma once

#include "params/safetensors.h"

/* The list owns its names and borrows its data. A zeroed list is empty. */
struct tensor_list {
    struct tensor *items;
    size_t count;
};

/* Takes `name`. */
void tensor_list_add(struct tensor_list *list, char *name, enum dtype dtype, struct shape shape,
                     void *data);
/* Adds the tensors of `more`, with copies of their names. */
void tensor_list_extend(struct tensor_list *list, const struct tensor_list *more);
void tensor_list_done(struct tensor_list *list);

size_t tensor_size_bytes(const struct tensor *tensor);

/* Whether `other`, which may be NULL, has the same type and shape. */
bool tensor_is_like(const struct tensor *tensor, const struct tensor *other);
