/* What the folder of a decoder says beyond that of an encoder: where a text ends, how a
 * conversation is written, and in which type its weights came. */
#pragma once

#include "pretrained/pretrained.h"

#define GENERATION_CONFIG_FILE "generation_config.json"

/* Adds the type of an open folder's matrices to its assets, so that it is known without them. */
bool decoder_folder_note_dtype(struct pretrained *pretrained, struct error *error);
/* The narrowest that holds those matrices as they are. */
enum frozen_dtype decoder_folder_dtype(const struct pretrained *pretrained);

/* Completes its `inputs`, from its assets and from the contents of two of them, which may be NULL.
 */
void decoder_folder_describe(struct pretrained *pretrained, const json_t *tokenizer_config,
                             const json_t *generation_config);
