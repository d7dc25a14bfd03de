/* The planner watches the plans that are on a pool for admission. It stops those that nobody waits
 * for. It also keeps threads free for quick plans: only a few may run for long in the first pool,
 * and any others are stopped, to start again in a pool of their own. Loop thread. */
#pragma once

#include <sys/queue.h>
#include <uv.h>

#include "train/control.h"

enum {
    PLANNER_THREADS = 8 /* of the first pool */
};

/* One plan, as the planner follows it. */
struct planning {
    /* The caller's, and borrowed. */
    const atomic_bool *abandoned;
    /* Its idempotency key, or empty. The first plan with a key goes on even if it is abandoned, so
     * that the client's retry finds the job. */
    const char *key;
    bool may_move; /* it is in the first pool */

    struct run_control control; /* the planner sets `stop`, again if it is cleared */
    bool moved;                 /* it was stopped so as to start again in the other pool */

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

/* Add a plan before it is given to a pool, and remove it once the pool is done with it. */
void planner_add(struct planner *planner, struct planning *planning);
void planner_remove(struct planner *planner, struct planning *planning);

/* On the pool's thread, when it takes the plan up. */
void planning_begin(struct planning *planning);
