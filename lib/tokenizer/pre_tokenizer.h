/* The `pre_tokenizer` of a tokenizer.json, which cuts a text into the words that the model sees. */
#pragma once

#include "tokenizer/cut.h"
#include "tokenizer/rewrite.h"
#include "tokenizer/subword_model.h"

struct pre_tokenizer_step {
    enum {
        STEP_CUTS,
        STEP_REWRITES,
        STEP_REWRITES_START, /* only the piece that starts the whole text */
    } action;
    struct text_cut cut;
    struct text_rewrite rewrite;
};

/* Zeroed, it takes a text for one word. */
struct pre_tokenizer {
    struct pre_tokenizer_step steps[TOKENIZER_STEPS_MAX];
    size_t count;
    bool is_normalized;
};

/* `part` may be NULL. `is_normalized` says whether the file has a normalizer. */
bool pre_tokenizer_read(struct pre_tokenizer *pre_tokenizer, json_t *part, bool is_normalized,
                        struct error *error);
void pre_tokenizer_done(struct pre_tokenizer *pre_tokenizer);

/* Gives the model each word of `text`, which `is_start` if nothing came before it. */
bool pre_tokenizer_apply(const struct pre_tokenizer *pre_tokenizer,
                         const struct subword_model *model, struct text_view text, bool is_start,
                         struct token_work *work);
