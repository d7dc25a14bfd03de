/* The store at a glance, for monitoring. Each function blocks, as those in read.h do. */
#pragma once

#include "daemon/store/read.h"

/* Leaves alone the count of a state that no job is in. */
void read_job_counts(struct database *database, int64_t counts[JOB_STATE_COUNT]);

/* Up to `limit` of the jobs that are unfinished or finished after `since`: the running first, and
 * the queued last. */
void read_current_jobs(struct database *database, double since, size_t limit, job_visitor *visit,
                       void *context);
