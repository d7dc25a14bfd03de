/* A base holds what a fine-tuning run would otherwise repeat in every save: its frozen weights and
 * its assets. It is BASE_FOLDER/<checksum>.safetensors in the model directory, and a save or an
 * export that needs it has that checksum in its metadata. Any thread that may block. */
#pragma once

#include "base/file.h"
#include "params/safetensors.h"

#define BASE_FOLDER "base"
#define BASE_KEY "base"

/* Makes the base's tensors the file's own, if it needs one. */
bool base_attach(struct safetensors *file, const struct opener *opener, struct error *error);
/* The same for a base that is open. Takes `fd`, also on failure. */
bool base_attach_file(struct safetensors *file, int fd, const char *name, struct error *error);
