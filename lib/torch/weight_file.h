/* Opens a file of weights, whichever of the two formats it has. A torch.save file is read as data:
 * nothing that it names is ever called. These functions block.
 *
 * A file that more bytes could complete is ERROR_TRUNCATED, and a damaged one is ERROR_CORRUPT. One
 * that is sound, but has no weights that can be taken or is past a limit, is ERROR_UNSUPPORTED. */
#pragma once

#include "params/safetensors.h"

/* Open a safetensors file or a torch.save file, told apart by their first bytes. The first takes
 * `fd`, also on failure, and the second borrows the source's context. */
struct safetensors *weight_file_open(int fd, const char *name, struct error *error);
struct safetensors *weight_file_open_source(const struct byte_source *source, const char *name,
                                            struct error *error);

/* A sentence that names what a torch.save file held besides its weights and that was passed over as
 * not understood (callables, classes), or NULL. It is borrowed from `file`. */
const char *weight_file_passed_over(const struct safetensors *file);
