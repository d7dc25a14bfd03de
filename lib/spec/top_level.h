/* The spec's top-level keys, shared by the quick reader and the full one. */
#pragma once

#include "spec/job_spec.h"

enum {
    STAGES_MAX = 64
};

/* NULL where left out. */
struct sections {
    int64_t seed;
    json_t *data, *model, *loss, *metrics, *optimizer, *trainer, *stages;
};

bool top_level_read(struct job_spec *job, struct sections *sections, json_t *spec,
                    struct error *error);

/* The JSON Schema of these keys; see base/schema.h. */
json_t *top_level_schema(void);
