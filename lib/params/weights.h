/* A model's weights as a tree, in memory or in a file. */
#pragma once

#include "params/param.h"
#include "params/tree.h"

/* The prefix that distinguishes weights from a checkpoint's other tensors. */
#define WEIGHTS_PREFIX "params/"

/* A record in which each leaf's data is its struct param. */
struct tree *weights_of_model(const struct param_list *params);

/* A record of a model's weights, whose names are distinct. The leaves keep their `data`. */
struct tree *weights_of_list(const struct tensor_list *weights);

/* The tensors with the prefix, without it, or all of them if none has it. Each leaf's data is the
 * file's struct tensor. Nothing is read. */
struct tree *weights_of_file(const struct safetensors *file, struct error *error);
/* The same for Flax's collections of parameters and of running statistics. */
struct tree *weights_of_flax_file(const struct safetensors *file, struct error *error);

/* {"loaded": [...], "fresh": [...]}: the model's parameters by whether `source` has one of that
 * name, type and shape. A new reference. */
json_t *weights_describe_transfer(struct tree *model, const struct tree *source);

/* Fails with ERROR_CONFLICT, and says how they differ, unless the trees are alike. */
bool weights_check_alike(const struct tree *model, const struct tree *stored, struct error *error);
