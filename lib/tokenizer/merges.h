/* The `merges` of a BPE model: which neighbouring tokens join, and in which order. */
#pragma once

#include "tokenizer/lexicon.h"

struct bpe_merge {
    int32_t left, right, result;
    uint32_t rank; /* the lowest joins first */
};

struct bpe_merges {
    struct bpe_merge *list; /* sorted by the pair */
    uint32_t *starts;       /* for each id, and one more: the first merge with it on the left */
};

/* A right-hand token loses its first `prefix_bytes` when it is joined. */
bool bpe_merges_read(struct bpe_merges *merges, const json_t *list, const struct lexicon *lexicon,
                     size_t prefix_bytes, struct error *error);
void bpe_merges_done(struct bpe_merges *merges);

/* NULL if the two do not join. */
const struct bpe_merge *bpe_merges_find(const struct bpe_merges *merges, int32_t left,
                                        int32_t right);
