/* A whole spec as typed settings. Reading one touches no file. */
#pragma once

#include "engine/engine.h"
#include "metrics/metric.h"
#include "spec/data_spec.h"
#include "spec/job_spec.h"
#include "spec/preset.h"
#include "spec/trainer_spec.h"
#include "spec/watch_spec.h"

/* A part of the run with its own data, model and optimizer. A spec without `stages` has one. */
struct stage_spec {
    json_t *json; /* those three after every patch so far, with their defaults */
    struct key_path path;
    struct duration length;
    struct renames renames; /* of the parameters that it takes over */
    const char *deepen;     /* the stack whose new blocks copy the trained ones, or NULL */
    struct data_spec data;
    struct engine_spec engine; /* checked; whoever runs the stage makes an engine from it */
};

struct spec {
    json_t *json; /* with every default written in; the settings borrow from it */
    const struct extension *extensions;
    struct job_spec job;
    int64_t seed;
    struct loss loss;
    struct metric_list metrics;
    struct trainer_spec trainer;
    struct watch_spec watch; /* if the job `watches` */
    bool staged;
    struct stage_spec *stages;
    size_t stage_count;
};

/* Reads a copy of `json`. In the evaluation modes a stage's data and model may be missing: its
 * `data.eval_count` is then 0, or its `engine.model` NULL. */
struct spec *spec_new(const json_t *json, const struct extension *extensions, struct error *error);
/* The same with `facts`, which let presets expand and give a table's defaults. */
struct spec *spec_new_for(const json_t *json, const struct extension *extensions,
                          const struct data_facts *facts, struct error *error);
void spec_free(struct spec *spec);

/* The JSON Schema of an item of `stages`; see base/schema.h. */
json_t *stage_spec_schema(void);
