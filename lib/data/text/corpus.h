/* One long run of tokens in a file, plain or gzip: its bytes, or the ids of a NumPy array. */
#pragma once

#include "data/arrays/array.h"

struct corpus {
    const char *path;
    size_t vocabulary;          /* of ids; 0 for bytes */
    struct array_header header; /* a file of bytes has none, and gets one */
    struct column tokens;       /* a row for each */
};

/* Counts the tokens of a corpus that has its `path` and `vocabulary`, and holds none in memory.
 * `stop` may be NULL. */
bool corpus_measure(struct corpus *corpus, const struct opener *opener, const atomic_bool *stop,
                    struct error *error);

/* Fills `tokens`, which the caller frees, and refuses any outside the vocabulary. */
bool corpus_load(struct corpus *corpus, const struct opener *opener, const atomic_bool *stop,
                 struct error *error);
