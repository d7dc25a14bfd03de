/* A run in the mode `predict`: it scores the examples in a user's files with the setup's `from`,
 * and writes CSV into the model directory. A step is an example. The file has the same bytes at any
 * number of threads, and however often the run is stopped. */
#pragma once

#include "train/setup.h"

struct scoring_plan {
    json_t *spec;    /* resolved; the caller's to release */
    json_t *summary; /* likewise */
    size_t memory_bytes;
};

/* Checks the model against the first few examples, and writes nothing. */
bool scoring_plan(const struct run_setup *setup, struct scoring_plan *plan, struct error *error);
bool scoring_run(const struct run_setup *setup, struct run_result *result, struct error *error);
