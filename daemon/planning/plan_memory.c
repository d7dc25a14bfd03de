/* A stop is only a flag, so a plan that waits polls. Borrowing from `serving` may free a model, and
 * is done outside the lock, which the loop takes too. */
#include "daemon/planning/plan_memory.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"

static const double poll_seconds = 0.02;

struct plan_memory {
    struct serving *serving;
    uv_async_t *review; /* it changes only while there are no loans */

    pthread_mutex_t lock;          /* guards the rest, and each loan's `borrowed_bytes` */
    TAILQ_HEAD(, plan_loan) loans; /* the oldest first */
    struct plan_demand demand;
    bool refused; /* the scheduler's answer to that */
};

struct plan_memory *plan_memory_new(struct serving *serving) {
    struct plan_memory *memory = memory_new(1, sizeof *memory);
    memory->serving = serving;
    pthread_mutex_init(&memory->lock, NULL);
    TAILQ_INIT(&memory->loans);
    return memory;
}

void plan_memory_free(struct plan_memory *memory) {
    if (!memory)
        return;
    assert(TAILQ_EMPTY(&memory->loans));
    pthread_mutex_destroy(&memory->lock);
    free(memory);
}

/* These need the lock. */

static bool is_oldest(const struct plan_memory *memory, const struct plan_loan *loan) {
    return loan == TAILQ_FIRST(&memory->loans);
}

static bool is_current(const struct plan_memory *memory, struct plan_demand demand) {
    return demand.bytes == memory->demand.bytes && demand.priority == memory->demand.priority;
}

static void set_demand(struct plan_memory *memory, struct plan_demand demand) {
    if (is_current(memory, demand))
        return;
    memory->demand = demand;
    memory->refused = false;
    uv_async_send(memory->review);
}

static void sleep_unlocked(struct plan_memory *memory) {
    pthread_mutex_unlock(&memory->lock);
    clock_sleep(poll_seconds);
    pthread_mutex_lock(&memory->lock);
}

/* Younger plans leave the oldest what it is waiting for. They also borrow their allowances, which
 * would add up. */
static bool try_borrow(struct plan_memory *memory, struct plan_loan *loan, size_t bytes) {
    const struct plan_loan *oldest = TAILQ_FIRST(&memory->loans);
    size_t wanted = loan == oldest ? bytes : bytes + PLAN_ALLOWANCE_BYTES;
    size_t more = wanted - size_min(wanted, loan->borrowed_bytes);
    size_t demanded = loan == oldest ? 0 : memory->demand.bytes;
    size_t spared = demanded - size_min(demanded, oldest->borrowed_bytes);
    pthread_mutex_unlock(&memory->lock);
    bool ok = serving_try_borrow(memory->serving, more, spared);
    pthread_mutex_lock(&memory->lock);
    if (ok) {
        loan->asked_bytes = bytes;
        loan->borrowed_bytes += more;
    }
    return ok;
}

static void give_back(struct plan_memory *memory, struct plan_loan *loan) {
    serving_repay(memory->serving, loan->borrowed_bytes);
    loan->asked_bytes = loan->borrowed_bytes = 0;
}

static bool fail_outranked(size_t bytes, struct error *error) {
    error_set(error, ERROR_STOPPED,
              "planning the job needs at least %.1f MiB of memory, which other jobs hold",
              (double)bytes / 0x1p20);
    return fail_hint(error, "try again later, pause a job, or raise traind's --memory; only a "
                            "submission takes memory from jobs, up to its own priority");
}

static bool await_room(struct plan_memory *memory, struct plan_loan *loan, size_t bytes,
                       struct error *error) {
    while (!*loan->stop) {
        bool ok = try_borrow(memory, loan, bytes), oldest = is_oldest(memory, loan);
        if (oldest && (!ok || memory->demand.bytes))
            set_demand(memory,
                       (struct plan_demand){size_max(bytes, memory->demand.bytes), loan->priority});
        if (ok)
            return true;
        if (oldest && memory->refused)
            return fail_outranked(bytes, error);
        loan->must_restart = !oldest;
        if (loan->must_restart)
            break;
        sleep_unlocked(memory);
    }
    return fail(error, ERROR_STOPPED, "stopped while waiting for memory");
}

/* On a plan's thread */

bool plan_memory_borrow(struct plan_memory *memory, struct plan_loan *loan, size_t bytes,
                        struct error *error) {
    if (bytes <= loan->asked_bytes)
        return true;
    pthread_mutex_lock(&memory->lock);
    if (!loan->listed)
        TAILQ_INSERT_TAIL(&memory->loans, loan, link);
    loan->listed = true;
    bool ok = await_room(memory, loan, bytes, error);
    pthread_mutex_unlock(&memory->lock);
    return ok;
}

bool plan_memory_restart(struct plan_memory *memory, struct plan_loan *loan) {
    if (!loan->must_restart)
        return false;
    loan->must_restart = false;
    *loan->stop = false;
    pthread_mutex_lock(&memory->lock);
    give_back(memory, loan);
    while (!is_oldest(memory, loan) && !*loan->stop)
        sleep_unlocked(memory);
    pthread_mutex_unlock(&memory->lock);
    return !*loan->stop;
}

void plan_memory_repay(struct plan_memory *memory, struct plan_loan *loan) {
    if (!loan->listed)
        return;
    pthread_mutex_lock(&memory->lock);
    give_back(memory, loan);
    if (is_oldest(memory, loan))
        set_demand(memory, (struct plan_demand){0});
    TAILQ_REMOVE(&memory->loans, loan, link);
    pthread_mutex_unlock(&memory->lock);
}

/* On the loop */

void plan_memory_set_review(struct plan_memory *memory, uv_async_t *review) {
    memory->review = review;
}

struct plan_demand plan_memory_demand(struct plan_memory *memory) {
    pthread_mutex_lock(&memory->lock);
    struct plan_demand demand = memory->demand;
    pthread_mutex_unlock(&memory->lock);
    return demand;
}

void plan_memory_answer(struct plan_memory *memory, struct plan_demand demand, bool granted) {
    pthread_mutex_lock(&memory->lock);
    if (is_current(memory, demand))
        memory->refused = !granted;
    pthread_mutex_unlock(&memory->lock);
}
