/* Watches the plans that requests have asked for. It stops those that nobody waits for, and keeps
 * threads free for quick ones: only a few plans may run for long in the first pool, and any others
 * are stopped, to start again in a pool of their own. Loop thread. */
#pragma once

#include <sys/queue.h>
#include <uv.h>

#include "train/run.h"

enum {
    PLANNER_THREADS = 8 /* of the first pool */
};

struct planning {
    /* The caller's, and borrowed. */
    const atomic_bool *abandoned;
    /* Its Idempotency-Key, or empty. The first plan with a key goes on without its client, whose
     * retry then finds the job. */
    const char *key;
    bool may_move; /* it is in the first pool */

    struct run_control control; /* the planner sets `stop`, again if it is cleared */
    bool moved;                 /* it was stopped to make way */

    /* Private. */
    bool outlives_client;
    _Atomic double begun_at;
    TAILQ_ENTRY(planning) link;
};

struct planner;

/* All plans stop with `*stopping`, which it borrows. */
struct planner *planner_open(uv_loop_t *loop, const atomic_bool *stopping);
/* Only when it has no plans. The loop must run once more to free it. */
void planner_close(struct planner *planner);

/* From before the plan is given to a pool until that is done with it. */
void planner_add(struct planner *planner, struct planning *planning);
void planner_remove(struct planner *planner, struct planning *planning);

/* On the pool's thread, when it takes the plan up. */
void planning_begin(struct planning *planning);
