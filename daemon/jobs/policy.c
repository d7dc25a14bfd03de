/* The allotment of threads and memory. Any thread.
 *
 * The queue is strict: nothing passes a job that waits, or small jobs could keep a large one out
 * for ever. Evaluators stand outside it. They take turns whatever their priority, and the one whose
 * turn it is comes before the queue and gets a thread on top of the budget, so that trainers and
 * evaluators can never keep each other waiting. A job that waits for the other hosts holds up
 * only those that want them too. A submission that is being planned comes before the jobs
 * of its own priority, since it cannot even join the queue until it has had its memory. */
#include "daemon/jobs/policy.h"

#include "base/memory.h"

struct use {
    size_t workers, evaluators; /* that hold a thread; the first count includes the second */
    bool hosts;
    size_t memory_bytes;
};

struct round {
    struct claim *claims, *end;
    struct budget budget;
    struct use use;
    bool young_suspect; /* one is at work */
};

bool budget_check_memory(struct budget budget, size_t memory_bytes, struct error *error) {
    if (memory_bytes <= budget.memory_bytes)
        return true;
    error_set(error, ERROR_NO_MEMORY,
              "the job needs %zu bytes (%.1f MiB) of memory, and the budget for all jobs is %zu "
              "bytes (%.1f MiB)",
              memory_bytes, (double)memory_bytes / 0x1p20, budget.memory_bytes,
              (double)budget.memory_bytes / 0x1p20);
    return fail_hint(error, "use a smaller model, batch or data set, or raise traind's --memory");
}

bool budget_check_planning(struct budget budget, size_t memory_bytes, struct error *error) {
    if (memory_bytes <= budget.memory_bytes)
        return true;
    error_set(error, ERROR_NO_MEMORY,
              "planning the job needs more memory than the budget for all jobs, which is %zu bytes "
              "(%.1f MiB)",
              budget.memory_bytes, (double)budget.memory_bytes / 0x1p20);
    return fail_hint(error, "raise traind's --memory; for a table, ignore columns or give those "
                            "with many categories hash_buckets");
}

static bool has_thread(const struct claim *claim) {
    return claim->working || claim->verdict == VERDICT_START;
}

static struct use plus(struct use use, const struct claim *claim) {
    use.workers += has_thread(claim) ? 1 + claim->extra_workers : 0;
    use.hosts |= has_thread(claim) && claim->needs_hosts;
    use.evaluators += has_thread(claim) && claim->evaluator;
    if (claim->loaded || has_thread(claim))
        use.memory_bytes = size_add(use.memory_bytes, claim->memory_bytes);
    return use;
}

/* Whether `claim` could start beside `use`, which counts its memory if it is loaded. */
static enum verdict judge(const struct claim *claim, struct use use, struct budget budget) {
    bool thread_free =
        claim->evaluator
            ? use.evaluators == 0 || use.workers < budget.threads
            : use.workers - (use.evaluators > 0) + claim->extra_workers < budget.threads;
    if (claim->needs_hosts && use.hosts)
        return VERDICT_NO_HOSTS;
    if (!thread_free && !claim->plan)
        return VERDICT_NO_THREAD;
    return claim->loaded || size_add(use.memory_bytes, claim->memory_bytes) <= budget.memory_bytes
               ? VERDICT_START
               : VERDICT_NO_MEMORY;
}

/* What `claim` could be told to do for `waiter`. */
static enum verdict sacrifice(const struct claim *claim, const struct claim *waiter) {
    if (claim == waiter || claim->leaving || claim->verdict != VERDICT_NONE)
        return VERDICT_NONE;
    if (claim->evaluator)
        return claim->loaded && !claim->working ? VERDICT_UNLOAD : VERDICT_NONE;
    bool outranked = waiter->evaluator || claim->priority < waiter->priority ||
                     (waiter->plan && claim->priority == waiter->priority);
    return claim->working && !claim->young && outranked ? VERDICT_PREEMPT : VERDICT_NONE;
}

/* Asks for sacrifices only if together they let `waiter` start, and then for none that it can do
 * without. Those that rank highest are the first to be spared, and idle evaluators the last. */
static void make_room(const struct round *round, const struct claim *waiter) {
    struct use kept = {0};
    for (const struct claim *claim = round->claims; claim < round->end; claim++)
        if (!claim->leaving && sacrifice(claim, waiter) == VERDICT_NONE)
            kept = plus(kept, claim);
    if (judge(waiter, kept, round->budget) != VERDICT_START)
        return;

    static const enum verdict dearest_first[] = {VERDICT_PREEMPT, VERDICT_UNLOAD};
    for (size_t i = 0; i < COUNT_OF(dearest_first); i++) {
        for (struct claim *claim = round->claims; claim < round->end; claim++) {
            if (sacrifice(claim, waiter) != dearest_first[i])
                continue;
            if (judge(waiter, plus(kept, claim), round->budget) == VERDICT_START)
                kept = plus(kept, claim);
            else
                claim->verdict = dearest_first[i];
        }
    }
}

static bool try_start(struct round *round, struct claim *claim) {
    claim->verdict = claim->suspect && round->young_suspect
                         ? VERDICT_NOT_ALONE
                         : judge(claim, round->use, round->budget);
    if (claim->verdict != VERDICT_START)
        return false;
    round->use = plus(round->use, claim);
    if (claim->loaded)
        round->use.memory_bytes -= claim->memory_bytes;
    round->young_suspect |= claim->suspect;
    return true;
}

/* Others wait for the plan's room, and preempt nobody to make up for it. */
static void serve_plan(struct round *round, const struct claim *plan) {
    if (judge(plan, round->use, round->budget) != VERDICT_START)
        make_room(round, plan);
    round->use.memory_bytes = size_add(round->use.memory_bytes, plan->memory_bytes);
}

static struct claim *next_evaluator(const struct round *round) {
    struct claim *next = NULL;
    for (struct claim *claim = round->claims; claim < round->end; claim++)
        if (claim->evaluator && claim->wants && claim->verdict == VERDICT_NONE &&
            (!next || claim->last_turn < next->last_turn))
            next = claim;
    return next;
}

/* These two return what holds up the line, or VERDICT_NONE. */
static enum verdict serve_evaluator(struct round *round) {
    struct claim *next = round->use.evaluators ? NULL : next_evaluator(round);
    if (!next || try_start(round, next))
        return VERDICT_NONE;
    make_room(round, next);
    return next->verdict;
}

static enum verdict serve_queue(struct round *round, enum verdict obstacle) {
    for (struct claim *claim = round->claims; claim < round->end; claim++) {
        if (claim->evaluator || !claim->wants)
            continue;
        if (claim->memory_bytes > round->budget.memory_bytes) {
            claim->verdict = VERDICT_NO_MEMORY; /* for a larger budget, and in nobody's way */
        } else if (claim->extra_workers >= round->budget.threads) {
            claim->verdict = VERDICT_NO_THREAD; /* likewise */
        } else if (obstacle != VERDICT_NONE) {
            claim->verdict = obstacle;
            claim->behind = true;
        } else if (!try_start(round, claim)) {
            obstacle = claim->verdict == VERDICT_NO_HOSTS ? VERDICT_NONE : claim->verdict;
            if (claim->verdict != VERDICT_NOT_ALONE)
                make_room(round, claim);
        }
    }
    return obstacle;
}

/* Every worker has one thread. The rest are dealt out in rounds, in order. */
static void share_threads(const struct round *round) {
    size_t dealt = round->use.workers, budget = round->budget.threads;
    for (struct claim *claim = round->claims; claim < round->end; claim++)
        claim->threads = has_thread(claim) ? 1 + claim->extra_workers : 0;
    for (size_t before = 0; dealt > before && dealt < budget;) {
        before = dealt;
        for (struct claim *claim = round->claims; claim < round->end && dealt < budget; claim++) {
            size_t workers = 1 + claim->extra_workers;
            if (claim->threads && claim->threads / workers < claim->useful_threads &&
                dealt + workers <= budget) {
                claim->threads += workers;
                dealt += workers;
            }
        }
    }
}

/* `plan` may be NULL. */
static void run_round(struct claim *claims, size_t count, struct budget budget,
                      const struct claim *plan) {
    struct round round = {.claims = claims, .end = claims + count, .budget = budget};
    for (struct claim *claim = claims; claim < round.end; claim++) {
        claim->verdict = VERDICT_NONE;
        claim->behind = false;
        round.use = plus(round.use, claim);
        round.young_suspect |= claim->suspect && claim->working && claim->young;
    }
    if (plan)
        serve_plan(&round, plan);
    bool queue_waits = serve_queue(&round, serve_evaluator(&round)) != VERDICT_NONE;

    /* More evaluators may use what the queue leaves. */
    struct claim *waiting = next_evaluator(&round);
    while (waiting && !queue_waits && try_start(&round, waiting))
        waiting = next_evaluator(&round);
    if (waiting || (queue_waits && round.use.evaluators > 1))
        for (struct claim *claim = claims; claim < round.end; claim++)
            if (claim->evaluator && claim->working)
                claim->verdict = VERDICT_YIELD;
    share_threads(&round);
}

void policy_decide(struct claim *claims, size_t count, struct budget budget) {
    run_round(claims, count, budget, NULL);
}

bool policy_decide_with_plan(struct claim *claims, size_t count, struct budget budget,
                             const struct claim *plan) {
    policy_decide(claims, count, budget);
    if (plan->memory_bytes == 0)
        return true;
    struct use above = {0};
    for (const struct claim *claim = claims; claim < claims + count; claim++)
        if (claim->priority > plan->priority && !claim->evaluator && !claim->leaving)
            above = plus(above, claim);
    if (judge(plan, above, budget) != VERDICT_START)
        return false;
    run_round(claims, count, budget, plan);
    return true;
}
