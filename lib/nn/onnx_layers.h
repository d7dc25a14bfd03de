/* Layers as ONNX operators. */
#pragma once

#include "nn/layer.h"
#include "onnx/builder.h"

/* Adds what `node`, which is not fused, computes in evaluation from its inputs `x`, and returns the
 * result. All of them are float32, in their nodes' shapes. */
typedef const char *onnx_layer_writer(struct onnx_builder *b, const struct node *node,
                                      const char *const *x);

/* NULL for a type that has none. */
onnx_layer_writer *onnx_writer_of(const struct layer_type *type);
