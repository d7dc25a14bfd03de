/* Delivers the notifications of jobs that have ended. The store adds one in the transaction that
 * ends its job, and keeps it until it is delivered, so each arrives at least once. They are posted
 * one at a time on a thread of their own, which is all that a slow receiver holds up. Loop thread.
 */
#pragma once

#include "daemon/config.h"
#include "daemon/jobs/waitlist.h"
#include "daemon/store/store.h"

struct notifier;

/* Borrows its arguments, and blocks. `config` has a URL, and `states` tells of jobs that end. */
struct notifier *notifier_open(uv_loop_t *loop, const struct config *config, const char *state_dir,
                               struct store *store, struct waitlist *states, struct error *error);

/* These accept NULL. */

/* Breaks off a delivery, and starts no more. */
void notifier_stop(struct notifier *notifier);
bool notifier_busy(const struct notifier *notifier);
/* Only when it is not busy. The loop must run once more to free it. */
void notifier_close(struct notifier *notifier);
