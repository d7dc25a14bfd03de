/* The ids of a text's n-grams, in an exported model. */
#pragma once

#include "data/features/ngrams.h"
#include "onnx/builder.h"

/* Returns the slots of both columns as floats, for texts[N, 1]. They hold the same ids as ngrams_of
 * gives, but in another order, and with NO_ID between them. */
const char *onnx_write_ngrams(struct onnx_builder *b, const struct ngram_layout *layout,
                              const char *texts);
