/* The memory that new jobs use while they are planned. A plan borrows it from `serving` as it goes.
 *
 * Two plans that each held some and waited for more would wait for ever. So only the oldest waits
 * with what it has, and only that one asks the scheduler for what jobs hold. Any other that finds
 * no room frees all that it has, and starts again once it is the oldest. */
#pragma once

#include "daemon/serving.h"

enum {
    /* What a plan may use before it borrows. It measures a little more than the job's own plan
     * does, and must fit wherever that fits. */
    PLAN_ALLOWANCE_BYTES = METER_ALLOWANCE_BYTES + (1 << 20)
};

struct plan_memory;

/* Borrows `serving`. */
struct plan_memory *plan_memory_new(struct serving *serving);
/* Only when it has no loans. */
void plan_memory_free(struct plan_memory *memory);

/* On a plan's thread. These block. */

struct plan_loan {
    /* The caller's, who zeroes the rest. */
    atomic_bool *stop; /* ends a wait */
    int64_t priority;  /* jobs of a higher one do not make room for it */

    /* Private. */
    size_t asked_bytes, borrowed_bytes;
    bool listed, must_restart;
    TAILQ_ENTRY(plan_loan) link;
};

/* Raises the loan to `bytes` above the allowance. Fails with ERROR_STOPPED if jobs will not make
 * room. */
bool plan_memory_borrow(struct plan_memory *memory, struct plan_loan *loan, size_t bytes,
                        struct error *error);
/* After a failed plan: whether it is to start again. If so, this repays the loan, clears `*stop`
 * and waits for its turn. */
bool plan_memory_restart(struct plan_memory *memory, struct plan_loan *loan);
void plan_memory_repay(struct plan_memory *memory, struct plan_loan *loan);

/* For the scheduler, on the loop. */

/* What the oldest plan needs, from when it first has to wait until it ends. */
struct plan_demand {
    size_t bytes; /* or 0 */
    int64_t priority;
};

/* `review` is sent when the demand changes. It may be NULL while there are no loans. */
void plan_memory_set_review(struct plan_memory *memory, uv_async_t *review);
struct plan_demand plan_memory_demand(struct plan_memory *memory);
/* Tells whether jobs will make room. It is ignored if the demand has changed meanwhile. */
void plan_memory_answer(struct plan_memory *memory, struct plan_demand demand, bool granted);
