/* The steps that cut a text into pieces. Each sees the text as delimiters and the stretches between
 * them, and its behaviour says which of those stay together. */
#pragma once

#include "tokenizer/text_pattern.h"

/* What becomes of a delimiter. */
enum cut_behavior {
    CUT_REMOVED,
    CUT_ISOLATED,
    CUT_MERGED_WITH_PREVIOUS,
    CUT_MERGED_WITH_NEXT,
    CUT_CONTIGUOUS, /* it stays with the delimiters beside it */
};

/* One of the first three members finds the delimiters. */
struct text_cut {
    bool (*is_delimiter)(int32_t c);
    size_t (*delimiter_end)(struct text_view text, size_t at); /* if they fill the text */
    struct text_pattern pattern;
    enum cut_behavior behavior;
    bool invert; /* the stretches between are the delimiters */
};

/* Calls `on_piece` for each piece that is not empty, and stops if that fails. */
bool text_cut_apply(const struct text_cut *cut, struct text_view text,
                    bool (*on_piece)(void *context, struct text_view piece), void *context,
                    struct token_work *work);
