/* The preprocessor of arrays, which only scales them. Every model whose inputs are one array can be
 * given that array as it is, so other types share these two operations. */
#pragma once

#include "data/preprocessor_type.h"

/* For RAW_ARRAYS. */
extern const struct raw_reader array_list_reader;

/* A `write_onnx` for one input of numbers, which is multiplied by the scale. */
bool array_write_onnx(const struct preprocessor *preprocessor, struct onnx_builder *builder,
                      const char **fields, json_t **columns, struct error *error);
