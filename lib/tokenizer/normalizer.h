/* The `normalizer` of a tokenizer.json, which rewrites a text before it is cut into words. */
#pragma once

#include "tokenizer/rewrite.h"

/* Zeroed, it changes nothing. */
struct text_normalizer {
    struct text_rewrite steps[TOKENIZER_STEPS_MAX];
    size_t count;
};

/* `part` may be NULL. With `lower_case`, the first step lowers the text. */
bool text_normalizer_read(struct text_normalizer *normalizer, json_t *part, bool lower_case,
                          struct error *error);
void text_normalizer_done(struct text_normalizer *normalizer);

/* Replaces `*text` with the result, which lasts until the next call with this `work`. */
bool text_normalizer_apply(const struct text_normalizer *normalizer, struct text_view *text,
                           struct token_work *work);
