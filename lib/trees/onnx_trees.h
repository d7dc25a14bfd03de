/* A model of trees as ONNX operators. */
#pragma once

#include "onnx/builder.h"
#include "trees/booster.h"

#define STATISTICS_NAME "statistics" /* of the weight that holds the table */

/* Returns the model's outputs, given the values that hold the fields. The forest must be checked.
 * It fails only if the thread's meter is refused memory. */
const char *onnx_write_trees(struct onnx_builder *b, const struct tree_model *model,
                             const char *const *fields, struct error *error);
