/* Planning and running one spec, in whichever mode it names. This is how the daemon, the workers
 * and the public API start all training and evaluation. */
#pragma once

#include "train/setup.h"

struct run_plan {
    json_t *spec;    /* resolved; the caller's to release */
    json_t *summary; /* the `plan` of a dry run; likewise */
    uint64_t total_steps;
    size_t memory_bytes, device_bytes; /* in each worker; the latter is of a GPU, or 0 */
    size_t useful_threads;             /* more would find no tiles */
    uint64_t rung_steps[RUNGS_MAX];    /* of a trial */
};

/* Checks the spec, the data's headers and labels, and `if_exists` against the model directory, all
 * without writing anything. An evaluation's spec stays as partial as it was given, and while there
 * is no checkpoint to complete it, a continuous evaluation's plan is empty. */
bool run_plan(const struct run_setup *setup, struct run_plan *plan, struct error *error);
void run_plan_done(struct run_plan *plan);

/* Runs the spec in its mode, on this thread and the ones it starts and joins. `result` is filled
 * only on success. Continuous evaluation polls here; see eval/continuous_eval.h to drive it from a
 * loop. */
bool run_execute(const struct run_setup *setup, struct run_result *result, struct error *error);
