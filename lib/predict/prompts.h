/* The two forms of {"prompts": [...]}, for a model that was trained on the format `text`: the one
 * continues them, and the other fills in their masks. */
#pragma once

#include "data/text/language.h"
#include "predict/request_format.h"

struct prompts {
    size_t max_tokens;
    double temperature;
    int64_t seed;

    struct language language;
    size_t length; /* of the model's window */
    /* In the question's arena: */
    float *windows; /* [examples, length]: the end of each prompt, then NO_ID */
    float *logits, *chosen;
};

extern const struct key continuation_keys[], filling_keys[];

bool continuation_suits(const struct predictor *predictor);
bool continuation_read(const struct reading *reading, struct error *error);

bool filling_suits(const struct predictor *predictor);
bool filling_read(const struct reading *reading, struct error *error);
