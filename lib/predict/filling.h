/* The request format {"prompts": [...]} of a masked language model, which fills in their masks. */
#pragma once

#include "predict/request_format.h"

struct filling {
    const struct prompt_codec *codec;
    size_t length; /* of the model's window */
    /* In the request's scratch memory: */
    int32_t *windows; /* [examples, length]: each prompt, then NO_ID */
    float *logits;
};

extern const struct key filling_keys[];

bool filling_suits(const struct predictor *predictor);
bool filling_read(const struct request_reader *reader, struct error *error);
