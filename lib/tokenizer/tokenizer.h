/* A pretrained model's tokenizer, as its tokenizer.json describes it. It gives the ids that Hugging
 * Face's `tokenizers` gives. It is immutable, so any thread may use it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct tokenizer;

/* What the files beside a tokenizer.json say of it. */
struct tokenizer_options {
    bool lower_case;             /* before the file's own normalizer */
    const char *truncation_side; /* "left" or "right"; NULL leaves it to the file */
};

/* Reads the text of a tokenizer.json, which comes from a user and is called `name` in errors. A
 * part or an option that is not known is refused by name, with those that are. Any fault of the
 * file is ERROR_BAD_DATA. */
struct tokenizer *tokenizer_new(const char *json, size_t size, const char *name,
                                struct tokenizer_options options, struct error *error);
void tokenizer_free(struct tokenizer *tokenizer);

/* Every id that it gives is below this, and this is at most IDS_MAX. */
size_t tokenizer_id_bound(const struct tokenizer *tokenizer);
/* The same for the tokens' types. */
size_t tokenizer_type_bound(const struct tokenizer *tokenizer);
/* The id of a token that is spelled so in the vocabulary or among the added ones, or NO_ID. */
int32_t tokenizer_find(const struct tokenizer *tokenizer, const char *token);

/* The spelling of a special token, or NULL for any other id. */
const char *tokenizer_special(const struct tokenizer *tokenizer, int32_t id);

/* A growing list of tokens. Zeroed, it is empty. The functions below replace its contents, and
 * reuse its memory. */
struct tokens {
    int32_t *ids;
    uint8_t *types; /* for each id: which text of a pair it belongs to, as the model counts them */
    size_t count;
    bool truncated; /* some were left out to keep to a length */
    /* The rest is the tokenizer's own. */
    size_t capacity;
    struct token_work *work;
};

void tokens_done(struct tokens *tokens);

/* These take UTF-8. They fail for lack of memory, and with ERROR_BAD_DATA if the text is not valid,
 * has a word of over 256 MiB, or reaches a limit that only an unusual file makes it reach: on how
 * much the text may grow, and on the work of matching regular expressions. A failure leaves the
 * list empty. */

/* The tokens of `size` bytes of text, without those that frame a model's input. */
bool tokenizer_split(const struct tokenizer *tokenizer, struct tokens *tokens, const char *text,
                     size_t size, struct error *error);
/* A model's input for a text, or for a pair unless `second` is NULL: their tokens within the frame,
 * truncated to `length` in all. That must exceed the size of the frame. */
bool tokenizer_encode(const struct tokenizer *tokenizer, struct tokens *tokens, const char *first,
                      const char *second, size_t length, struct error *error);

/* How many tokens frame a text, or a pair. */
size_t tokenizer_frame_size(const struct tokenizer *tokenizer, bool pair);

/* The tokens that stand before and after a single text, such as [CLS] and [SEP]. */
struct text_frame {
    const int32_t *before, *after;
    size_t before_count, after_count;
};

struct text_frame tokenizer_frame(const struct tokenizer *tokenizer);

/* The text of some tokens without the special ones, as valid UTF-8 that the caller frees. An id
 * that has no token is left out, and a zero byte becomes U+FFFD. */
char *tokenizer_decode(const struct tokenizer *tokenizer, const int32_t *ids, size_t count);
/* The same for tokens that continue a text, so that the first keeps a space in front of it. */
char *tokenizer_decode_rest(const struct tokenizer *tokenizer, const int32_t *ids, size_t count);
/* No token adds more bytes to that. */
size_t tokenizer_longest_token(const struct tokenizer *tokenizer);
