/* What a layer with a norm of its own shares with `rms_norm`. */
#pragma once

#include "onnx/builder.h"

/* Adds the norm of x along its last axis to an ONNX graph. */
const char *rms_norm_write_onnx(struct onnx_builder *b, const char *x, const struct param *scale,
                                double epsilon);
