/* The writers of the layers that make and read sequences. */
#pragma once

#include "nn/onnx_layers.h"

onnx_layer_writer onnx_write_patch_embedding, onnx_write_position_embedding,
    onnx_write_attention_core, onnx_write_sequence_mean;
