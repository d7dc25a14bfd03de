/* The `model` of a tokenizer.json, which splits a word into tokens of its vocabulary. */
#pragma once

#include "tokenizer/lexicon.h"
#include "tokenizer/token_work.h"

struct subword_model {
    const struct subword_model_type *type;
    struct lexicon lexicon;
    void *state; /* the type's own */
};

struct subword_model_type {
    const char *name;
    /* Fills the lexicon and the state. */
    bool (*read)(struct subword_model *model, json_t *part, struct error *error);
    void (*free_state)(void *state);
    /* Adds the ids of a word that is not empty, and short enough for 32-bit offsets. */
    bool (*split)(const struct subword_model *model, struct text_view word,
                  struct token_work *work);
};

extern const struct subword_model_type wordpiece_model, bpe_model, unigram_model;

bool subword_model_read(struct subword_model *model, json_t *part, struct error *error);
void subword_model_done(struct subword_model *model);

/* Adds the word's ids to the work. */
bool subword_model_split(const struct subword_model *model, struct text_view word,
                         struct token_work *work);
