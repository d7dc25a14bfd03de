/* The steps that turn a text into another. A normalizer is a list of them, and a pre-tokenizer has
 * some between its cuts. */
#pragma once

#include "tokenizer/normal_form.h"
#include "tokenizer/precompiled.h"
#include "tokenizer/text_pattern.h"

enum rewrite_kind {
    REWRITE_CLEAN, /* drops control characters, and makes all white space plain */
    REWRITE_SPACE_IDEOGRAPHS,
    REWRITE_DROP_ACCENTS,
    REWRITE_DROP_MARKS,
    REWRITE_LOWER_CASE,
    REWRITE_SHOW_BYTES, /* see byte_level.h */
    REWRITE_STRIP_LEFT,
    REWRITE_STRIP_RIGHT,
    REWRITE_PREPEND,       /* `content` */
    REWRITE_ENSURE_PREFIX, /* the same, unless it is there */
    REWRITE_REPLACE,       /* `pattern`, by `content` */
    REWRITE_NORMAL_FORM,
    REWRITE_PRECOMPILED,
};

/* It owns what it points to. */
struct text_rewrite {
    enum rewrite_kind kind;
    char *content;
    struct text_pattern pattern;
    struct normal_form form;
    struct precompiled *table;
};

void text_rewrite_done(struct text_rewrite *rewrite);

/* Replaces `*text` with the result, which may lie in `buffer`. An empty text stays empty. */
bool text_rewrite_apply(const struct text_rewrite *rewrite, struct text_view *text,
                        struct text_buffer *buffer, struct token_work *work);
