/* The examples in a request for predictions, in any of the forms that they come in. One thread at a
 * time. */
#pragma once

#include <stdatomic.h>
#include <stdio.h>

#include "base/memory.h"
#include "data/features/encoding.h"
#include "predict/predictor.h"

/* Borrows all that it points to. */
struct request_body {
    const char *media_type; /* or NULL */
    const char *bytes;
    size_t size;
    const json_t *json;          /* the bytes, parsed by the caller if request_body_is_json */
    struct memory_budget budget; /* zeroed if nobody counts */
};

bool request_body_is_gzip(const struct request_body *body);

/* Unpacks a gzip body of under 4 GiB into `out[limit]`, or only measures it if that is NULL. Stops
 * early, and succeeds, once `*size` is over `limit`. */
bool request_body_unpack(const struct request_body *body, char *out, size_t limit, size_t *size,
                         struct error *error);

/* Goes by the media type where that is telling, and otherwise by the first bytes. */
bool request_body_is_json(const struct request_body *body);

/* About the most memory that parsing and reading the body can take. */
size_t request_body_memory_bytes(const struct request_body *body);

struct predict_request {
    struct predictor *predictor;
    size_t examples;
    /* outputs[count] = those of up to PREDICTOR_ROWS examples, from `first` on. */
    void (*run)(const struct predict_request *request, float *outputs, size_t first, size_t count);
    /* Or else this prints the members of one example's prediction, in at most `prediction_bytes`.
     * They are asked for in order. It may stop short once `*stop`, which may be NULL, is true. */
    void (*write)(FILE *out, const struct predict_request *request, size_t index,
                  const atomic_bool *stop);
    size_t prediction_bytes;
    json_t *warnings; /* an array of strings, which a form adds to while it reads */

    void *state; /* of a form that has options */
    struct arena inputs;
    struct table *table;
    struct encoding *encoding;
};

/* Checks every example against the model, which it borrows. `stop` may be NULL. Needs
 * predict_request_done even if it fails. */
bool predict_request_read(struct predict_request *request, const struct request_body *body,
                          struct predictor *predictor, const atomic_bool *stop,
                          struct error *error);
void predict_request_done(struct predict_request *request);
