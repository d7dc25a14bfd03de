/* The two request formats with {"prompts": [...]}, for a model that has a tokenizer. One continues
 * the prompts, and the other fills in their masks. */
#pragma once

#include "predict/request_format.h"

struct prompts {
    size_t max_tokens;
    double temperature;
    int64_t seed;

    const struct prompt_codec *codec;
    size_t length; /* of the model's window */
    /* In the request's scratch memory: */
    int32_t *windows; /* [examples, length]: the end of each prompt, then NO_ID */
    int32_t *chosen;  /* [max_tokens] */
    float *logits;
};

extern const struct key continuation_keys[], filling_keys[];

bool continuation_suits(const struct predictor *predictor);
bool continuation_read(const struct request_reader *reader, struct error *error);

bool filling_suits(const struct predictor *predictor);
bool filling_read(const struct request_reader *reader, struct error *error);
