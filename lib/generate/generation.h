/* Continuing prompts and answering conversations, for a request or for a run's samples. What a
 * prompt gets depends on its place in the list, but not on the other prompts. One thread at a time
 * may use a generation. */
#pragma once

#include <stdatomic.h>

#include "base/buffer.h"
#include "base/decoder.h"
#include "base/keys.h"
#include "data/preprocessor.h"
#include "generate/sampling.h"

enum {
    GENERATED_TOKENS_MAX = 4096 /* for all the prompts together */
};

struct generation_settings {
    size_t max_tokens;
    struct sampling sampling;
    int64_t seed;
    json_t *stop; /* texts, or token ids; may be NULL */
};

extern const struct key generation_keys[];

/* Completes the JSON Schema of an object that has those keys. */
void generation_refine_schema(json_t *object);

/* Checks that the prompt at `path`, which has `count` tokens, has from one to `most`. */
bool prompt_check_length(size_t count, size_t most, const char *path, struct error *error);

/* What the model is like. */
struct generating_model {
    const struct prompt_codec *codec;
    size_t window; /* the tokens that it reads, unless the codec has a context */
    size_t logits; /* for each token; at least the codec's vocabulary */
};

/* It starts zeroed. */
struct generation {
    size_t count; /* of the prompts */

    /* The rest is private. */
    struct generation_settings settings;
    struct generating_model model;
    bool are_conversations;
    struct buffer ids, ends; /* of all the prompts: their int32 tokens, and where each one's end */
    size_t longest;
};

/* Checks and tokenizes `prompts`, which is the member "prompts" or "conversations" of the object at
 * `path`. It borrows the codec, and needs generation_done even if it fails. */
bool generation_read(struct generation *generation, const struct generation_settings *settings,
                     const struct generating_model *model, const json_t *prompts,
                     bool are_conversations, const char *path, struct error *error);
void generation_done(struct generation *generation);

/* The decoder that it needs. It must have a prompt. */
struct decoder_size generation_decoder_size(const struct generation *generation, size_t threads);
/* The memory for running it with that decoder, and the decoder's own. */
size_t generation_memory_bytes(const struct generation *generation, const struct decoder *decoder);
/* The most that one of its results takes as JSON text. */
size_t generation_result_bytes(const struct generation *generation);

/* What a generation runs with. `stop` may be NULL. */
struct generation_means {
    struct decoder *decoder;
    void *memory;
    struct team *team;
    const atomic_bool *stop;
};

/* Continues the next DECODER_SEQUENCES_MAX prompts that the array `results` lacks, and appends an
 * object for each. They are cut short once `*stop` is true. */
void generation_run(json_t *results, const struct generation *generation,
                    const struct generation_means *means);
