/* Removes the weights of a sweep's losing trials, on libuv's pool. Loop thread. */
#pragma once

#include "daemon/jobs/job.h"

/* Zeroed but for `sweep`, it has nothing to do. */
struct tidier {
    struct job *sweep;
    bool busy;
    struct steps losers; /* the numbers of the trials that it has yet to start on */

    /* Private, and the pool's while it is busy. */
    uv_work_t work;
    struct steps batch;
    struct error error;
};

/* Starts on all of `losers`, and asks for a review when that is over. A failure becomes a warning
 * of the sweep. */
void tidier_start(struct tidier *tidier);
/* Not while it is busy. */
void tidier_done(struct tidier *tidier);
