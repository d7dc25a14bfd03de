/* Recovery loads the jobs that the last daemon left unfinished. The scheduler runs it at every
 * start, whether that daemon crashed or not. */
#pragma once

#include "daemon/host/crash_marker.h"
#include "daemon/jobs/job_list.h"

/* Fills the empty `jobs` with the unfinished ones in `database`, none of them running, and removes
 * the files that the last daemon left half-made. Blocks, and may post writes. */
bool recovery_run(struct job_list *jobs, struct job_services *services, struct database *database,
                  const struct last_exit *last_exit, struct error *error);
