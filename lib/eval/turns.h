/* When each of another trainer's checkpoints has its turn. Such a trainer does not write
 * atomically, so only time can tell a file that is on its way from one that is broken. Any thread.
 */
#pragma once

#include "checkpoint/step_set.h"
#include "eval/ledger.h"

/* What the times depend on besides the checkpoint itself. */
struct turn_rules {
    const struct ledger *ledger;
    const struct step_set *accounted;
    bool newest_first;
    bool done;              /* no more checkpoints will come */
    bool awaits_copy;       /* one is under way, or may be */
    double timeout_seconds; /* the job's, or negative */

    /* The folder's stamps, and when they last changed. */
    uint64_t entries_stamp, unfinished_stamp;
    double changed_at, copied_at;
};

/* Takes in a new listing, and decides whether the run is `done`. */
void turn_rules_update(struct turn_rules *rules, const struct watched_listing *listing, double now);

/* Whether it has yet to be accounted for, or has changed since it was. */
bool turn_is_pending(const struct turn_rules *rules, const struct ledger_line *line);
size_t turns_pending(const struct turn_rules *rules);

/* The line to work on now, or NULL. */
struct ledger_line *turn_next(const struct turn_rules *rules, double now);

/* Whether a line with a flaw has been waited for long enough to warn of it, and to give it up. */
bool turn_deserves_warning(const struct turn_rules *rules, const struct ledger_line *line,
                           double now);
bool turn_is_lost(const struct turn_rules *rules, const struct ledger_line *line, double now);
