/* The normalizer of a SentencePiece model: a compiled table of replacements. */
#pragma once

#include "tokenizer/scratch.h"

struct precompiled;

struct precompiled *precompiled_new(const char *base64, struct error *error);
void precompiled_free(struct precompiled *table);

void precompiled_apply(const struct precompiled *table, struct text_buffer *out,
                       struct text_view text);
