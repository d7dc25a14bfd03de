/* SentencePiece's way with spaces: a visible character, usually U+2581, stands for each, and one
 * more starts the text. The pre-tokenizer and the decoder have the same options. */
#pragma once

#include "tokenizer/part.h"

enum metaspace_prefix {
    METASPACE_ALWAYS,
    METASPACE_FIRST, /* not after an added token */
    METASPACE_NEVER,
};

struct metaspace {
    char mark[5];
    enum metaspace_prefix prefix;
    bool split;
};

bool metaspace_read(struct metaspace *metaspace, json_t *part, const char *path,
                    struct error *error);
