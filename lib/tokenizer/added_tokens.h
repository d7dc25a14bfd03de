/* The `added_tokens` of a tokenizer.json, such as [MASK]. They are found in a text before anything
 * else cuts it, and the model never sees them. */
#pragma once

#include "tokenizer/lexicon.h"
#include "tokenizer/normalizer.h"

struct added_token {
    int32_t id;
    char *spelling;      /* what is looked for and decoded: the content, normalized if need be */
    bool special;        /* decoding leaves it out */
    bool normalized;     /* it is looked for after the normalizer, not before */
    bool single_word;    /* it does not match within a word */
    bool lstrip, rstrip; /* it takes the white space on that side with it */
};

struct added_tokens {
    struct added_token *list; /* sorted by id */
    size_t count;
    size_t longest_bytes;
    struct trie ids;          /* by content */
    struct trie spellings[2]; /* indices into the list, by whether a token is `normalized` */
};

/* `list` may be NULL. */
bool added_tokens_read(struct added_tokens *added, json_t *list, const struct lexicon *lexicon,
                       const struct text_normalizer *normalizer, struct error *error);
void added_tokens_done(struct added_tokens *added);

/* NULL if no added token has this id. */
const struct added_token *added_tokens_get(const struct added_tokens *added, int32_t id);

/* The added tokens in one text. Zeroed but for the first two members, it is at the start. */
struct added_token_scan {
    struct text_view text;
    bool normalized;

    /* Private. */
    size_t searched, taken, spaces_end;
};

/* Returns the id of the next added token, and sets `*before` to the text that precedes it. At the
 * end, returns NO_ID and sets it to the rest. */
int32_t added_tokens_next(const struct added_tokens *added, struct added_token_scan *scan,
                          struct text_view *before);
