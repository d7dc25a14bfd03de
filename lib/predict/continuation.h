/* The request formats {"prompts": [...]} and {"conversations": [...]} of a model that predicts the
 * next token. */
#pragma once

#include "generate/generation.h"
#include "predict/request_format.h"

struct continuation {
    struct generation_settings settings;

    struct generation generation;
    struct generation_means means; /* its memory is the request's scratch */
    json_t *results;               /* so far */
};

bool continuation_suits(const struct predictor *predictor);
bool continuation_read(const struct request_reader *reader, struct error *error);

bool conversations_suit(const struct predictor *predictor);
bool conversations_read(const struct request_reader *reader, struct error *error);
