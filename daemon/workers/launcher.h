/* Runs a job in processes of its own: on several workers, which are MPI processes, or on one that
 * has a GPU. A fault of a GPU spoils the whole process that uses it, so the daemon never computes
 * on one. The runner calls this on the job's thread in place of run_execute. */
#pragma once

#include "daemon/files/roots.h"
#include "daemon/jobs/record.h"
#include "train/setup.h"

struct launch {
    const struct cluster *cluster;
    const struct roots *roots;
    size_t workers;
    const char *parent;  /* as in the job's record, since a trial reads its sweep's pinned files */
    unsigned devices;    /* a bit for each of gpus_found that its workers here may use */
    size_t losses;       /* how often earlier attempts have lost a worker */
    atomic_bool hurried; /* any thread sets it to shorten the wait for a stop */
    char reason[REASON_MAX + 1]; /* what a result's `reason` points to */
};

/* As run_execute, with the same events, commits and control. Fails with ERROR_WORKER_LOST if a
 * worker dies or hangs. No process is left when it returns. */
bool launcher_run(struct launch *launch, const struct run_setup *setup, struct run_result *result,
                  struct error *error);
