/* What a form of request for predictions implements. A new one is a row of `forms` in question.c.
 */
#pragma once

#include "base/keys.h"
#include "predict/predict_request.h"

struct reading {
    struct predict_request *request;
    const struct request_body *body;
    const json_t *examples; /* an array, in a form of JSON */
    const atomic_bool *stop;
};

struct request_format {
    const char *member; /* of a JSON body; NULL for a body of another kind */
    const char *usage;
    bool (*suits)(const struct predictor *predictor);
    /* Sets the question's `examples`, and either its `run` or its `write`. */
    bool (*read)(const struct reading *reading, struct error *error);

    /* The body's other members, or NULL. They fill the question's `state` before `read`. None may
     * borrow from the JSON. */
    const struct key *options;
    size_t state_size;
};
