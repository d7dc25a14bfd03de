/* The `publish` of a training spec. It runs on the job's thread once training is over, and before
 * the job succeeds, so a job that has succeeded has published. After a crash in between it runs
 * again, and finds its own version. */
#pragma once

#include "daemon/files/roots.h"
#include "daemon/models/registry.h"
#include "spec/scoring_spec.h"
#include "train/setup.h"

struct publishing {
    const struct publish_spec *spec;
    const struct run_setup *setup; /* whose events are all stored */
    const struct roots *roots;
    struct registry *registry;
};

/* Gives the job's `published`, as a new object. A model that is held back is no failure: it has a
 * "reason" in place of a "version". */
json_t *publishing_run(const struct publishing *publishing, struct error *error);
