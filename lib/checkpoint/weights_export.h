/* An export made from a stored file, rather than from a running model. Any thread that may block.
 */
#pragma once

#include "checkpoint/checkpoint.h"

/* The size of the file's weights, which is also the memory that exporting them takes. */
size_t weights_export_bytes(const struct checkpoint *checkpoint);

/* Verifies the checkpoint, and publishes its weights, spec and preprocessing at `path`. */
bool weights_export(const struct checkpoint *checkpoint, const char *path, struct error *error);
