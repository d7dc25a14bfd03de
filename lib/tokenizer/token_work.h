/* All that changes while a text is tokenized. It is kept between texts, so that most of them
 * allocate nothing. A function that takes one and fails has filled its `error`. */
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "tokenizer/scratch.h"

enum {
    TOKENIZER_STEPS_MAX = 32, /* in a normalizer, and in a pre-tokenizer */
};

/* Zeroed, it is ready for token_work_begin. */
struct token_work {
    struct error *error;

    struct scratch ids;
    size_t id_count;

    /* What each step has written. */
    struct text_buffer normalized[TOKENIZER_STEPS_MAX], pre_tokenized[TOKENIZER_STEPS_MAX];
    /* For any function that calls no further step. */
    struct scratch items, spare;

    pcre2_match_data *match;
    pcre2_match_context *match_limits;
    size_t match_steps_left, match_position;
};

/* Forgets the ids, and sets the limits for `size` bytes of text. */
void token_work_begin(struct token_work *work, size_t size, struct error *error);
void token_work_done(struct token_work *work);

bool token_work_add(struct token_work *work, int32_t id);
