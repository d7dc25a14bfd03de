/* Giving a fine-tuned model back in Hugging Face's layouts. All of it blocks, and the same model
 * gives the same bytes. */
#pragma once

#include "pretrained/export_files.h"
#include "pretrained/tuned_model.h"

/* Adds a folder that from_pretrained opens, and traind too. Adapters are merged into its weights.
 * The files borrow from the model's assets. */
bool export_folder(struct export_files *files, const struct tuned_model *model,
                   struct error *error);

/* Adds what PEFT needs besides the model that training began with: the adapters and the head. Only
 * for TUNE_LORA. */
bool export_adapter(struct export_files *files, const struct tuned_model *model,
                    struct error *error);
