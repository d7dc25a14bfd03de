/* What the tokens of a language model mean. It is what the formats `text` and `chat` keep as
 * `fitted`. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum objective {
    OBJECTIVE_NEXT_TOKEN,
    OBJECTIVE_MASKED,
};

/* As a spec spells them; ends with NULL. */
extern const char *const objective_names[];

enum {
    BYTE_TOKENS = 256,
    TEXT_LENGTH_MAX = 1 << 16,
    CONTEXT_MAX = 1 << 20,
};

struct language {
    enum objective objective;
    bool bytes;
    size_t vocabulary; /* the tokens that can be predicted */
    /* The id that hides a token. Unless the language is `tokenized`, it follows the vocabulary. */
    int32_t mask;
    bool tokenized; /* by a pretrained model's tokenizer */
    size_t token_types;

    /* Of a pretrained decoder. The JSON is borrowed. */
    size_t context;         /* the most tokens that it reads; 0 for any other model */
    const json_t *stop_ids; /* an array of the tokens that end a text */
    const json_t *template; /* its chat template, spelled out, or NULL */
};

/* A new reference. */
json_t *language_write(const struct language *language);
/* Returns false unless `fitted`, which may be NULL or come from a user's file, describes a
 * language. */
bool language_read(struct language *language, const json_t *fitted);
