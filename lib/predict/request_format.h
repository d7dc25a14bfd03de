/* What a format of requests for predictions implements. A new one is a row of `formats` in
 * predict_request.c. */
#pragma once

#include "base/keys.h"
#include "predict/predict_request.h"

/* A request that is being read. */
struct request_reader {
    struct predict_request *request;
    const struct request_body *body;
    const json_t *examples; /* an array, or NULL if the body is not JSON */
    const atomic_bool *stop;
};

struct request_format {
    const char *member; /* of a JSON body; NULL for a body of another kind */
    const char *usage;
    bool (*suits)(const struct predictor *predictor);
    /* Sets the request's `examples`, and either encodes them or sets its `write`. */
    bool (*read)(const struct request_reader *reader, struct error *error);

    /* The body's other members, or NULL. They fill the request's `state` before `read`. What they
     * borrow from the JSON lasts only until it returns. */
    const struct key *options;
    size_t state_size;
};

/* Gives the examples to the model's preprocessor, which accepts their `kind`, and sets the
 * request's `encoded` and `examples`. */
bool request_encode(const struct request_reader *reader, enum raw_kind kind, struct error *error);

/* Prints "name":value. Takes `value`. */
void prediction_write_member(FILE *out, const char *name, json_t *value);
