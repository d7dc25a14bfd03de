/* What the formats `text` and `chat` share, while they open and load a dataset. */
#pragma once

#include "data/format.h"
#include "data/text/language.h"

/* Sets `language` to that of the pretrained decoder that the dataset is read for, with the chat
 * template that the run has had so far. False if its model is no such decoder. */
bool token_source_find_decoder(struct language *language, const struct dataset *dataset);

/* Gives the dataset its preprocessor, once it has its fields. */
bool token_source_fit(struct dataset *dataset, const struct language *language,
                      struct error *error);

/* Lays an error that is set at the source's `path`, as one of bad data. Returns false. */
bool token_source_blame_file(const struct dataset *dataset, struct error *error);
