/* A decoder runs a causal model of tokens a few new tokens at a time. It keeps the keys and values
 * of the positions before them, for several sequences at once. A sequence's logits depend neither
 * on the other sequences nor on the threads. One thread at a time may use it. */
#pragma once

#include <stdint.h>

#include "base/team.h"

enum {
    DECODER_SEQUENCES_MAX = 8
};

struct decoder_size {
    size_t sequences, positions; /* the latter of each */
    size_t threads;              /* the most that a team will have */
};

/* A token that follows all that its sequence has been given so far. */
struct next_token {
    int32_t id;
    size_t sequence, position;
};

/* The start of every decoder's own struct. Its operations may be abandoned; see abandon.h. */
struct decoder {
    size_t positions; /* those of its size, or fewer if the model has no more */
    size_t memory_bytes;
    void *memory; /* the caller provides it, on a cache line, before the first token */

    /* Starts a sequence anew with `count` tokens, and writes the logits that follow the last. */
    void (*begin)(struct decoder *decoder, float *logits, size_t sequence, const int32_t *ids,
                  size_t count, struct team *team);
    /* Adds a token to each of `count` different sequences, and writes a row of logits for each. */
    void (*extend)(struct decoder *decoder, float *logits, const struct next_token *tokens,
                   size_t count, struct team *team);
    void (*destroy)(struct decoder *decoder);
};
