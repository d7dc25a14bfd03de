/* The rules of the policy. Any thread.
 *
 * The queue is strict: nothing passes a job that waits, or small jobs could keep a large one out
 * for ever. A job that waits for the other hosts holds up only those that want them too, and one
 * that waits for a GPU only those that want a GPU. One that waits for its sweep's own cap on
 * threads holds up nobody.
 *
 * Intermittent jobs, such as continuous evaluators, are outside the queue. They take turns whatever
 * their priority. The one whose turn it is comes before the queue and gets a thread on top of the
 * budget, so that trainers and evaluators can never keep each other waiting.
 *
 * A submission that is being planned comes before the jobs of its own priority, since it cannot
 * even join the queue until it has had its memory. */
#include "daemon/jobs/policy.h"

#include "base/memory.h"

struct usage {
    size_t threads;              /* that are needed: one for each worker of each job that has any */
    size_t intermittent_threads; /* the part of those that intermittent jobs hold */
    bool hosts;
    size_t memory_bytes;
    size_t device_bytes[GPUS_MAX];
};

struct policy_round {
    struct claim *claims, *end;
    struct budget budget;
    struct usage use;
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

struct budget budget_with_devices(struct budget budget, const struct gpus *gpus) {
    for (size_t i = 0; gpus && i < gpus->count; i++)
        budget.device_bytes[i] = gpus->infos[i].memory_bytes;
    return budget;
}

size_t budget_count_devices(const struct budget *budget, size_t device_bytes) {
    size_t count = 0;
    for (size_t i = 0; i < GPUS_MAX; i++)
        count += budget->device_bytes[i] >= device_bytes;
    return count;
}

/* Jobs that share a GPU take turns on it, so one that holds less is better. Of two that hold the
 * same, the smaller one leaves the other for a job that needs it. */
static bool is_better_device(size_t one, size_t other, const struct claim *claim,
                             const struct usage *use, const struct budget *budget) {
    const bool one_failed = claim->failed_devices >> one & 1;
    if (one_failed != (claim->failed_devices >> other & 1))
        return !one_failed;
    if (use->device_bytes[one] != use->device_bytes[other])
        return use->device_bytes[one] < use->device_bytes[other];
    return budget->device_bytes[one] < budget->device_bytes[other];
}

/* A GPU for each of the claim's workers, or none if too few have room. */
static unsigned choose_devices(const struct claim *claim, const struct usage *use,
                               const struct budget *budget) {
    unsigned chosen = 0;
    for (size_t worker = 0; worker <= claim->extra_workers; worker++) {
        size_t best = GPUS_MAX;
        for (size_t i = 0; i < GPUS_MAX; i++) {
            const size_t needed = size_add(use->device_bytes[i], claim->device_bytes);
            if (!(chosen >> i & 1) && needed <= budget->device_bytes[i] &&
                (best == GPUS_MAX || is_better_device(i, best, claim, use, budget)))
                best = i;
        }
        if (best == GPUS_MAX)
            return 0;
        chosen |= 1U << best;
    }
    return chosen;
}

void claim_count_devices(const struct claim *claim, size_t used_bytes[GPUS_MAX]) {
    for (size_t i = 0; claim->devices >> i; i++)
        used_bytes[i] += claim->devices >> i & 1 ? claim->device_bytes : 0;
}

static bool has_thread(const struct claim *claim) {
    return claim->working || claim->decision == DECISION_START;
}

static struct usage add_claim(struct usage use, const struct claim *claim) {
    use.threads += has_thread(claim) ? 1 + claim->extra_workers : 0;
    use.hosts |= has_thread(claim) && claim->needs_hosts;
    use.intermittent_threads += has_thread(claim) && claim->intermittent;
    if (claim->loaded || has_thread(claim))
        use.memory_bytes = size_add(use.memory_bytes, claim->memory_bytes);
    if (has_thread(claim))
        claim_count_devices(claim, use.device_bytes);
    return use;
}

static bool family_has_room(const struct claim *claim) {
    const struct claim *parent = claim->parent;
    return !parent || !parent->family_threads ||
           parent->children_threads + claim->extra_workers < parent->family_threads;
}

/* Gives each of its workers one more thread. */
static void add_threads(struct claim *claim) {
    claim->threads += 1 + claim->extra_workers;
    if (claim->parent)
        claim->parent->children_threads += 1 + claim->extra_workers;
}

/* Whether `claim` could start beside `use`, which counts its memory if it is loaded. */
static enum decision check_room(const struct claim *claim, struct usage use, struct budget budget) {
    bool thread_free =
        claim->intermittent
            ? use.intermittent_threads == 0 || use.threads < budget.threads
            : use.threads - (use.intermittent_threads > 0) + claim->extra_workers < budget.threads;
    if (claim->needs_hosts && use.hosts)
        return DECISION_NO_HOSTS;
    if (claim->device_bytes && !choose_devices(claim, &use, &budget))
        return DECISION_NO_DEVICE;
    if (!thread_free && !claim->plan)
        return DECISION_NO_THREAD;
    return claim->loaded || size_add(use.memory_bytes, claim->memory_bytes) <= budget.memory_bytes
               ? DECISION_START
               : DECISION_NO_MEMORY;
}

/* What `claim` could be told to do to make room for `waiter`. */
static enum decision demand_on(const struct claim *claim, const struct claim *waiter) {
    if (claim == waiter || claim->leaving || claim->decision != DECISION_NONE)
        return DECISION_NONE;
    if (claim->intermittent)
        return claim->loaded && !claim->working ? DECISION_UNLOAD : DECISION_NONE;
    bool outranked = waiter->intermittent || claim->priority < waiter->priority ||
                     (waiter->plan && claim->priority == waiter->priority);
    return claim->working && !claim->young && outranked ? DECISION_PREEMPT : DECISION_NONE;
}

/* Preempts or unloads others only if together that lets `waiter` start, and then no more of them
 * than it needs. Those that rank highest are the first to be spared, and idle intermittent jobs the
 * last. */
static void make_room(const struct policy_round *round, const struct claim *waiter) {
    struct usage kept = {0};
    for (const struct claim *claim = round->claims; claim < round->end; claim++)
        if (!claim->leaving && demand_on(claim, waiter) == DECISION_NONE)
            kept = add_claim(kept, claim);
    if (check_room(waiter, kept, round->budget) != DECISION_START)
        return;

    static const enum decision costliest_first[] = {DECISION_PREEMPT, DECISION_UNLOAD};
    for (size_t i = 0; i < COUNT_OF(costliest_first); i++) {
        for (struct claim *claim = round->claims; claim < round->end; claim++) {
            if (demand_on(claim, waiter) != costliest_first[i])
                continue;
            if (check_room(waiter, add_claim(kept, claim), round->budget) == DECISION_START)
                kept = add_claim(kept, claim);
            else
                claim->decision = costliest_first[i];
        }
    }
}

static bool try_start(struct policy_round *round, struct claim *claim) {
    claim->decision = claim->suspect && round->young_suspect
                          ? DECISION_NOT_ALONE
                          : check_room(claim, round->use, round->budget);
    if (claim->decision != DECISION_START)
        return false;
    if (claim->device_bytes)
        claim->devices = choose_devices(claim, &round->use, &round->budget);
    add_threads(claim);
    round->use = add_claim(round->use, claim);
    if (claim->loaded)
        round->use.memory_bytes -= claim->memory_bytes;
    round->young_suspect |= claim->suspect;
    return true;
}

/* The plan's memory is counted as in use. Jobs wait for it, and preempt nobody to make up for
 * it. */
static void serve_plan(struct policy_round *round, const struct claim *plan) {
    if (check_room(plan, round->use, round->budget) != DECISION_START)
        make_room(round, plan);
    round->use.memory_bytes = size_add(round->use.memory_bytes, plan->memory_bytes);
}

static struct claim *next_intermittent(const struct policy_round *round) {
    struct claim *next = NULL;
    for (struct claim *claim = round->claims; claim < round->end; claim++)
        if (claim->intermittent && claim->wants && claim->decision == DECISION_NONE &&
            (!next || claim->last_turn < next->last_turn))
            next = claim;
    return next;
}

/* These two return what holds up the line, or DECISION_NONE. */
static enum decision serve_intermittent(struct policy_round *round) {
    struct claim *next = round->use.intermittent_threads ? NULL : next_intermittent(round);
    if (!next || try_start(round, next))
        return DECISION_NONE;
    make_room(round, next);
    return next->decision;
}

static enum decision serve_queue(struct policy_round *round, enum decision obstacle) {
    /* What holds up only the later jobs that want the hosts, and those that want a GPU. */
    enum decision of_hosts = DECISION_NONE, of_devices = DECISION_NONE;
    for (struct claim *claim = round->claims; claim < round->end; claim++) {
        if (claim->intermittent || !claim->wants)
            continue;
        enum decision ahead = obstacle;
        ahead = ahead == DECISION_NONE && claim->needs_hosts ? of_hosts : ahead;
        ahead = ahead == DECISION_NONE && claim->device_bytes ? of_devices : ahead;
        if (claim->memory_bytes > round->budget.memory_bytes) {
            claim->decision =
                DECISION_NO_MEMORY; /* it waits for a larger budget, blocking nobody */
        } else if (claim->extra_workers >= round->budget.threads || !family_has_room(claim)) {
            claim->decision = DECISION_NO_THREAD; /* likewise */
        } else if (claim->device_bytes &&
                   claim->extra_workers >=
                       budget_count_devices(&round->budget, claim->device_bytes)) {
            claim->decision = DECISION_NO_DEVICE; /* likewise */
        } else if (ahead != DECISION_NONE) {
            claim->decision = ahead;
            claim->behind = true;
        } else if (!try_start(round, claim)) {
            of_hosts = claim->needs_hosts ? claim->decision : of_hosts;
            of_devices = claim->device_bytes ? claim->decision : of_devices;
            if (claim->decision != DECISION_NO_HOSTS && claim->decision != DECISION_NO_DEVICE)
                obstacle = claim->decision;
            if (claim->decision != DECISION_NOT_ALONE)
                make_room(round, claim);
        }
    }
    return obstacle;
}

/* Every worker has one thread. The rest are given out in rounds, in order. */
static void share_threads(const struct policy_round *round) {
    size_t given = round->use.threads, budget = round->budget.threads;
    for (size_t before = 0; given > before && given < budget;) {
        before = given;
        for (struct claim *claim = round->claims; claim < round->end && given < budget; claim++) {
            size_t workers = 1 + claim->extra_workers;
            if (claim->threads && claim->threads / workers < claim->useful_threads &&
                given + workers <= budget && family_has_room(claim)) {
                add_threads(claim);
                given += workers;
            }
        }
    }
}

/* `plan` may be NULL. */
static void run_round(struct claim *claims, size_t count, struct budget budget,
                      const struct claim *plan) {
    struct policy_round round = {.claims = claims, .end = claims + count, .budget = budget};
    for (struct claim *claim = claims; claim < round.end; claim++) {
        claim->decision = DECISION_NONE;
        claim->behind = false;
        claim->threads = claim->children_threads = 0;
        if (claim->working)
            add_threads(claim);
        round.use = add_claim(round.use, claim);
        round.young_suspect |= claim->suspect && claim->working && claim->young;
    }
    if (plan)
        serve_plan(&round, plan);
    bool queue_waits = serve_queue(&round, serve_intermittent(&round)) != DECISION_NONE;

    /* More intermittent jobs may use what the queue leaves. */
    struct claim *waiting = next_intermittent(&round);
    while (waiting && !queue_waits && try_start(&round, waiting))
        waiting = next_intermittent(&round);
    if (waiting || (queue_waits && round.use.intermittent_threads > 1))
        for (struct claim *claim = claims; claim < round.end; claim++)
            if (claim->intermittent && claim->working)
                claim->decision = DECISION_YIELD;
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
    struct usage above = {0};
    for (const struct claim *claim = claims; claim < claims + count; claim++)
        if (claim->priority > plan->priority && !claim->intermittent && !claim->leaving)
            above = add_claim(above, claim);
    if (check_room(plan, above, budget) != DECISION_START)
        return false;
    run_round(claims, count, budget, plan);
    return true;
}
