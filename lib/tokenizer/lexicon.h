/* A model's vocabulary: the id of each spelling, and the spelling of each id. */
#pragma once

#include <jansson.h>

#include "tokenizer/trie.h"

enum {
    LEXICON_TOKENS_MAX = 1 << 22
};

struct lexicon {
    struct trie ids;
    size_t count, id_bound; /* they differ if ids are left out or shared */
    size_t longest_bytes;
    int32_t byte_ids[256]; /* of the tokens <0x00> to <0xFF>, or NO_ID */

    char *text;
    struct lexicon_spelling *spellings;
};

/* Reads `model.vocab`: either {token: id}, or a list of [token, score] in the order of the ids. */
bool lexicon_read(struct lexicon *lexicon, json_t *vocab, struct error *error);
void lexicon_done(struct lexicon *lexicon);

/* Finds the token that `model.unk_token` names. */
bool lexicon_find_unknown(const struct lexicon *lexicon, const char *token, int32_t *id,
                          struct error *error);
/* It is empty for an id that has no token. */
struct text_view lexicon_spelling(const struct lexicon *lexicon, int32_t id);
/* Whether each byte of the text has a token among the `byte_ids`. */
bool lexicon_has_bytes(const struct lexicon *lexicon, struct text_view text);
