/* The names that PyTorch and Flax give to weights, and ours for the same ones. Only names decide
 * here, since a square kernel has the right shape in either layout. */
#pragma once

#include "params/tree.h"
#include "params/weight_naming.h"

/* PyTorch for a torch.save file, or if some name ends in one of its words and none in "kernel".
 * Otherwise Flax. */
enum naming_layout weight_names_layout(const struct safetensors *file);

/* A new tree of the leaves of `stored`, whose data are a file's tensors, each under the name of the
 * weight of `model` that it stands for, or else under its own. It lacks those that hold no weight,
 * such as PyTorch's counts of batches. `path` is the spec's section, for the warnings. It fails if
 * two get one name. */
struct tree *weight_names_translate(const struct tree *stored, enum naming_layout layout,
                                    const struct tree *model, const char *path, json_t *warnings,
                                    struct error *error);
