/* The encoder's part of an encoded model: running it, and feeding the model with its outputs. */
#pragma once

#include "engine/engine.h"

enum {
    ENCODED_ROWS = 32 /* the most that go through the encoder at once */
};

/* The outputs of examples that are evaluated again and again. Zeroed, it holds none. */
struct embedding_cache {
    size_t examples;
    bool *has;
    float *values;
    struct arena memory;
};

/* Writes embeddings[rows, the encoder's outputs] for a feed's first rows. It may be abandoned. */
bool encode_rows(float *embeddings, struct engine *encoder, const struct embedding_cache *cache,
                 const struct feed *feed, size_t rows, struct team *team, struct error *error);

/* A feed with the model's `fields`, made of the data's own and the embeddings of its rows. */
struct encoded_feed {
    const struct field *fields;
    struct feed data;
    const float *embeddings;
    size_t width; /* of those */
};

/* Borrows `encoded`. */
struct feed encoded_feed_of(struct encoded_feed *encoded);
