/* When a job must stop, and what becomes of it once it has. Loop thread. */
#pragma once

#include "daemon/jobs/runner.h"

#define WORKER_LOST "worker_lost"
#define DAEMON_RESTART "daemon_restart"
#define DISK_FULL "disk_full"
#define PREEMPTED "preempted"

/* Takes in how the job's thread ended, which ends the job or marks it as interrupted. */
void interruption_conclude(struct job *job, const struct runner_result *result);

/* Whether the unfinished job has cause to leave its state. `restarting` tells that the daemon is
 * going down or has just come up. */
bool interruption_is_due(const struct job *job, bool restarting);
/* Then, once it is not busy: moves it to the state that the weightiest cause leads to. */
void interruption_apply(struct job *job, bool restarting);

/* How often the running job has lost a worker since it last ran for long without. */
size_t interruption_worker_losses(const struct job *job);

/* Whether a full disk has paused it, and whether it is time to try again. */
bool interruption_awaits_room(const struct job *job);
bool interruption_has_room(const struct job *job);
