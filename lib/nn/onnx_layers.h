/* Layers as ONNX operators. */
#pragma once

#include "nn/layer.h"

static inline onnx_layer_writer *onnx_writer_of(const struct layer_type *type) {
    return type->write_onnx;
}
