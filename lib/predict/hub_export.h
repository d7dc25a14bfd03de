/* A fine-tuned model as a zip archive for Hugging Face's libraries. Any thread that may block. */
#pragma once

#include "checkpoint/checkpoint.h"

/* These verify the checkpoint, and write to `fd`, an empty file: the whole model's folder, or its
 * LoRA adapter for PEFT. A model that has no such form is ERROR_UNSUPPORTED. */
bool hub_export_folder(const struct checkpoint *checkpoint, int fd, struct error *error);
bool hub_export_adapter(const struct checkpoint *checkpoint, int fd, struct error *error);

/* About the size of the adapter, which is also the memory that exporting it takes. */
size_t hub_export_adapter_bytes(const struct checkpoint *checkpoint);
