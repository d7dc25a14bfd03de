/* The folders of a sweep's trials. Each trial has a model directory of its own, trial-N, inside the
 * sweep's. Everything here but the first two functions blocks. */
#pragma once

#include "daemon/files/roots.h"
#include "daemon/jobs/record.h"

/* Relative to the runs root, as `sweep_dir` is. */
struct path trial_model_dir(const char *sweep_dir, size_t trial);
bool is_trial_folder(const char *name);

/* Fails with ERROR_CONFLICT if an earlier sweep or run has left its files there. */
bool trial_files_check_absent(const struct roots *roots, const char *sweep_dir,
                              struct error *error);
/* Removes those, for `if_exists` "replace". */
bool trial_files_clear(const struct roots *roots, const char *sweep_dir, struct error *error);

/* Removes the weights of a trial that has lost. Its spec and its logs stay. */
bool trial_files_remove_weights(const struct roots *roots, const char *sweep_dir, size_t trial,
                                struct error *error);
