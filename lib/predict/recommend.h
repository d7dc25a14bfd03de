/* The form {"histories": [[item, ...], ...], "k"}: the best items that a user has not met. */
#pragma once

#include "predict/request_format.h"

struct recommendation {
    size_t k;
    /* In the question's arena. */
    size_t *starts; /* [histories + 1], into the ids */
    float *ids, *window, *logits;
};

extern const struct key recommend_keys[];

bool recommend_suits(const struct predictor *predictor);
bool recommend_read(const struct reading *reading, struct error *error);
