/* Running a job on several workers, for a job's thread. */
#pragma once

#include "daemon/files/roots.h"
#include "daemon/jobs/record.h"
#include "train/run.h"

struct launch {
    const struct cluster *cluster;
    const struct roots *roots;
    size_t workers;
    size_t losses;               /* of workers, in earlier attempts */
    atomic_bool hurried;         /* from any thread: a stop may not take long */
    char reason[REASON_MAX + 1]; /* what a result's `reason` points to */
};

/* As run_execute, with the same events, commits and control. Fails with ERROR_WORKER_LOST if a
 * worker dies or hangs. No process is left when it returns. */
bool launcher_run(struct launch *launch, const struct run_setup *setup, struct run_result *result,
                  struct error *error);
