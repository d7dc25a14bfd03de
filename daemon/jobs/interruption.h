/* Interruption decides when a job must stop, and which state it goes to once it has. The causes are
 * a cancel, a timeout, a pause, a full disk, a restart, a lost worker, preemption and a parent's
 * order. The scheduler and recovery call it on the loop thread. */
#pragma once

#include "daemon/jobs/runner.h"

#define WORKER_LOST "worker_lost"
#define DAEMON_RESTART "daemon_restart"
#define DISK_FULL "disk_full"
#define PREEMPTED "preempted"

/* Ends the job, or marks it as interrupted, according to how its thread ended. */
void interruption_conclude(struct job *job, const struct runner_result *result);

/* Whether the unfinished job has cause to leave its state. `restarting` tells that the daemon is
 * going down or has just come up. */
bool interruption_is_due(const struct job *job, bool restarting);
/* Moves such a job to the state that its most important cause leads to. It must not be busy. */
void interruption_apply(struct job *job, bool restarting);

/* An order holds until the next. With ORDER_NONE, a child that an order has paused is resumed. */
void interruption_give_order(struct job *job, enum parent_order order);

/* How often the running job has lost a worker since it last ran for an hour without a loss. */
size_t interruption_worker_losses(const struct job *job);

/* Whether a full disk has paused it, and whether it is time to try again. */
bool interruption_awaits_room(const struct job *job);
bool interruption_has_room(const struct job *job);
