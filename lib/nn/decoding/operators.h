/* How a decoder computes a node for some new tokens. */
#pragma once

#include "base/decoder.h"
#include "nn/layer.h"

struct decoding_call {
    const struct kernels *kernels;
    struct team *team;
    size_t threads;
    const struct node_schedule *schedule;

    /* A row of the arrays is for one token. In a prompt they are neighbours in one sequence. */
    const struct next_token *tokens;
    const size_t *positions; /* theirs again, as a packing lists them */
    size_t count;
    bool is_prompt;
    const float *x[INPUTS_MAX];
    float *y;

    size_t capacity; /* the positions that a sequence has room for */
    float *cache;    /* the node's `cached_floats` for each position of each sequence */
    float *workspace;
    unsigned char *scratch; /* `scratch_bytes` for each thread */
    size_t scratch_bytes;
};

/* What a node needs besides its arrays. */
struct decoding_room {
    size_t cached_floats;
    size_t workspace_floats; /* for each sequence */
    size_t scratch_bytes;    /* without `room`, that of its schedule */
};

struct decoding_operator {
    void (*run)(const struct node *node, const struct decoding_call *call);
    struct decoding_room (*room)(const struct node *node, size_t capacity); /* may be NULL */
};

/* That of a built node which is not a view, or NULL if it has none. */
const struct decoding_operator *decoding_operator_of(const struct node *node,
                                                     const struct node_schedule *schedule);

/* These are in products.c. An unembedding's is for the few tokens whose logits are wanted. */
extern const struct decoding_operator decoding_dense, decoding_unembedding;

static inline void *decoding_scratch(const struct decoding_call *call, size_t thread) {
    return call->scratch + thread * call->scratch_bytes;
}
