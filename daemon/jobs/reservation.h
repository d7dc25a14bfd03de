/* A reservation is the memory that a job's thread may use. A job is queued with the figure of its
 * last plan, but its data, the daemon's settings or the release may have changed since, and an
 * evaluator's model changes with each stage. So the run checks every new plan against the
 * reservation, which grows if memory is free. */
#pragma once

#include "daemon/jobs/job.h"

/* Its sizes are for each of the job's workers. */
struct reservation {
    struct serving *serving;
    uv_async_t *review;
    struct budget budget;
    size_t workers; /* on this machine */

    /* Written by the job's thread. */
    atomic_size_t bytes;
    atomic_size_t borrowed_bytes; /* by all workers together, and not yet known to the scheduler */
    size_t wanted_bytes;          /* what it asked for when too little was free, or 0 */
};

/* On the loop, while the job has no thread. */
void reservation_init(struct reservation *reservation, struct job *job);

/* The `admit` of a struct run_admission, called on the job's thread. It fails with ERROR_NO_MEMORY
 * for more than the whole budget, and with ERROR_STOPPED for more than is free. */
bool reservation_admit(void *reservation, const struct run_need *need, struct error *error);

/* On the loop. Returns `bytes`, which the scheduler must count as the job's from now on. */
size_t reservation_collect(struct reservation *reservation);
