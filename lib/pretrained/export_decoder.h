/* The small files of a decoder's export, which a folder and an adapter both have. */
#pragma once

#include "pretrained/export_files.h"
#include "pretrained/tuned_model.h"

/* Adds its tokenizer, with the chat template that it was trained with and the tokens that end what
 * it writes. */
bool export_decoder_files(struct export_files *files, const struct tuned_model *model,
                          struct error *error);
