/* A stored model, with its preprocessing, as an ONNX file. docs/guides/export.md describes the
 * result. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Verifies the checkpoint and writes the whole file to `fd`, which it only appends to. A model that
 * ONNX cannot hold is ERROR_UNSUPPORTED, before anything is written. Blocks; any thread. */
bool onnx_export(const struct checkpoint *checkpoint, int fd, struct error *error);
