/* The spec's top-level keys, shared by job_spec_read, which reads only those, and spec_new. */
#pragma once

#include "spec/job_spec.h"

enum {
    STAGES_MAX = 64
};

/* A member is NULL if its section is left out. */
struct sections {
    int64_t seed;
    json_t *data, *model, *loss, *metrics, *optimizer, *trainer, *stages, *checkpoints;
    json_t *publish, *from;
    double threshold;
};

bool top_level_read(struct job_spec *job, struct sections *sections, json_t *spec,
                    struct error *error);

/* The JSON Schema of these keys; see base/schema.h. */
json_t *top_level_schema(void);
