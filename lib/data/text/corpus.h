/* One long run of tokens in a file, plain or gzip: its bytes, the ids of a NumPy array, or what a
 * tokenizer makes of its text. */
#pragma once

#include "data/arrays/array.h"
#include "tokenizer/tokenizer.h"

struct corpus {
    const char *path;
    size_t vocabulary;                 /* of ids; 0 for bytes */
    const struct tokenizer *tokenizer; /* or NULL */
    const char *guessed_encoding;      /* set if its text is taken for another than UTF-8 */
    bool starts_as_json;               /* set if its tokenized text does */
    struct array_header header;        /* a file of bytes has none, and gets one */
    struct column tokens;              /* a row for each */
};

/* Counts the tokens of a corpus that has its first three members, and holds none in memory.
 * `stop` may be NULL. */
bool corpus_measure(struct corpus *corpus, const struct opener *opener, const atomic_bool *stop,
                    struct error *error);

/* Fills `tokens`, which the caller frees, and refuses any outside the vocabulary. */
bool corpus_load(struct corpus *corpus, const struct opener *opener, const atomic_bool *stop,
                 struct error *error);
