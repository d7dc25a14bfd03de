/* Choosing a token by its logit. A model that has diverged has logits that are not finite, and
 * still names a token. Any thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct sampling {
    double temperature; /* 0 takes the largest logit */
    /* Only the likeliest tokens take part: the fewest whose probabilities add up to this. */
    double top_p;
};

struct token_odds {
    float probability;
    uint32_t id;
};

/* The first, in a tie. */
size_t logits_find_largest(const float *logits, size_t count);

/* `uniform` is from 0 to 1. It overwrites `logits`, and `room` is for `count` tokens. */
size_t sampling_choose(const struct sampling *sampling, float *logits, size_t count, double uniform,
                       struct token_odds *room);
