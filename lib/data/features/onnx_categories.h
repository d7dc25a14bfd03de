/* A categorical feature as ONNX operators. */
#pragma once

#include "data/features/encoder.h"
#include "onnx/builder.h"

/* The ids [N, slots] of the strings `cell` [N, 1]. `missing_markers` is an object with a key for
 * each spelling of a missing cell. */
const char *onnx_write_categories(struct onnx_builder *b, const struct feature *feature,
                                  size_t version, const char *cell, json_t *missing_markers);
