/* A table's preprocessing as ONNX operators. */
#pragma once

#include "data/features/encoder.h"
#include "onnx/builder.h"

/* Adds an input for each feature, and sets the values of the fields that are not empty among
 * FIELD_COUNT `fields`. Returns a new object from each input's name to its column's, or NULL if
 * memory was refused. */
json_t *onnx_write_table(struct onnx_builder *b, const struct encoder *encoder, const char **fields,
                         struct error *error);
