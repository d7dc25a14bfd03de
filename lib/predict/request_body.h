/* The body of a request for predictions, before any model has looked at it. */
#pragma once

#include "data/preprocessor.h"

/* Borrows all that it points to. */
struct request_body {
    const char *media_type; /* or NULL */
    const char *bytes;
    size_t size;
    const json_t *json;          /* the bytes, parsed by the caller if request_body_is_json */
    struct memory_budget budget; /* zeroed if nobody counts */
    bool wants_embeddings;       /* in place of the predictions */
    const double *threshold;     /* see struct prediction_format; may be NULL */
    size_t threads;              /* that generating may take; 0 counts as 1 */
};

bool request_body_is_gzip(const struct request_body *body);

/* Unpacks a gzip body of under 4 GiB into `out[limit]`, or only measures it if that is NULL. Stops
 * early, and succeeds, once `*size` is over `limit`. */
bool request_body_unpack(const struct request_body *body, char *out, size_t limit, size_t *size,
                         struct error *error);

/* These go by the media type where that is telling, and otherwise by the first bytes. */
bool request_body_is_json(const struct request_body *body);
bool request_body_is_json_lines(const struct request_body *body);

/* About the most memory that parsing and reading the body can take. */
size_t request_body_memory_bytes(const struct request_body *body);
