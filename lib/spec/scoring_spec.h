/* The spec of a job in the mode `predict`, and the `publish` of one that trains. */
#pragma once

#include "base/keys.h"

/* Pointers borrow from the JSON, and whatever is not given is zero. */

/* The weights that a job scores with: a named model's or a job's. */
struct model_reference {
    const char *model;
    size_t version;
    const char *job;
    char checkpoint[24]; /* a step, "latest", "best", or empty for the job's default */
};

struct scoring_spec {
    struct model_reference from;
    json_t *source;
    json_t *keep_columns; /* an array of names */
    double threshold;     /* NaN if there is none */
};

bool scoring_spec_read(struct scoring_spec *scoring, json_t *spec, struct error *error);

/* `object` is what `from` has, or the like in a request. It is at `path` there. */
bool model_reference_read(struct model_reference *reference, json_t *object, const char *path,
                          struct error *error);

struct publish_spec {
    const char *model;
    bool if_better;
};

bool publish_spec_read(struct publish_spec *publish, json_t *object, struct error *error);

/* The JSON Schemas of `from`, of such a job's `data`, and of `publish`; see base/schema.h. */
json_t *model_reference_schema(void);
json_t *scoring_data_schema(void);
json_t *publish_spec_schema(void);
