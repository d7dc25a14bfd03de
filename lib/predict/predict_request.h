/* The examples in a request for predictions, in any of the formats that they come in. One thread at
 * a time may use a request. */
#pragma once

#include <stdatomic.h>
#include <stdio.h>

#include "base/memory.h"
#include "predict/prediction.h"
#include "predict/request_body.h"

/* It must not be moved once it has been read. */
struct predict_request {
    struct predictor *predictor;
    size_t examples;
    bool wants_embeddings;
    struct prediction_format format;
    size_t version;                  /* of a named model, for the response; the caller may set it */
    struct encoded_examples encoded; /* zeroed for prompts, which are tokenized instead */
    json_t *warnings;                /* an array of strings, which reading adds to */

    /* Most predictions are the model's outputs for an encoded example. A format whose predictions
     * are something else sets this, to print the members of one in at most `prediction_bytes`. They
     * are asked for in order. It may stop short once `*stop`, which may be NULL, is true. */
    void (*write)(FILE *out, const struct predict_request *request, size_t index,
                  const atomic_bool *stop);
    size_t prediction_bytes;
    void *state;                  /* such a format's own, which starts with its options */
    struct arena scratch;         /* likewise */
    void (*release)(void *state); /* frees what that points to; may be NULL */
};

/* Checks every example against the model, which it borrows. `stop` may be NULL. Needs
 * predict_request_done even if it fails. */
bool predict_request_read(struct predict_request *request, const struct request_body *body,
                          struct predictor *predictor, const atomic_bool *stop,
                          struct error *error);
void predict_request_done(struct predict_request *request);
