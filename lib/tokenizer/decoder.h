/* The `decoder` of a tokenizer.json, which turns the spellings of tokens back into text. */
#pragma once

#include "tokenizer/metaspace.h"

struct token_decoder {
    /* Writes a token at `out`, which has room for one byte more, and returns the end. */
    char *(*write)(const struct token_decoder *decoder, char *out, struct text_view token,
                   bool is_first);
    char *prefix;
    bool cleanup;
    struct metaspace metaspace;
};

/* `part` may be NULL, which puts a space between tokens. */
bool token_decoder_read(struct token_decoder *decoder, json_t *part, struct error *error);
void token_decoder_done(struct token_decoder *decoder);

/* What was written need not be UTF-8. This copies it as a string that is, with U+FFFD for each
 * fault and each zero. The caller frees it. */
char *token_decoder_finish(struct text_view written);
/* A bound on what a token of `size` bytes adds to that string. */
size_t token_decoder_bound(const struct token_decoder *decoder, size_t size);
