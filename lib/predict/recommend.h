/* The request format {"histories": [[item, ...], ...], "k"}. It gives the best items that are not
 * in a user's history. */
#pragma once

#include "predict/request_format.h"

struct recommendation {
    size_t k;
    /* In the request's scratch memory: */
    int32_t *window; /* a user's latest items */
    float *logits;
};

extern const struct key recommend_keys[];

bool recommend_suits(const struct predictor *predictor);
bool recommend_read(const struct request_reader *reader, struct error *error);
