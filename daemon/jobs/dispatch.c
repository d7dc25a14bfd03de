/* Turns jobs into the policy's claims, and its decisions into actions. Loop thread. */
#include "daemon/jobs/dispatch.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "daemon/jobs/interruption.h"

static const char *const waiting_reasons[DECISION_COUNT] = {
    [DECISION_NO_THREAD] = "waiting_for_threads", [DECISION_NO_MEMORY] = "waiting_for_memory",
    [DECISION_NO_HOSTS] = "waiting_for_hosts",    [DECISION_NO_DEVICE] = "waiting_for_device",
    [DECISION_NOT_ALONE] = DAEMON_RESTART,
};

static bool has_reason(const struct job *job, const char *reason) {
    return strcmp(job->record.status.reason, reason) == 0;
}

/* Consulting the policy */

static bool may_start_jobs(const struct dispatcher *dispatcher) {
    return dispatcher->starts_jobs && !disk_is_short(dispatcher->services->disk);
}

static struct claim claim_of(const struct dispatcher *dispatcher, const struct job *job,
                             double now) {
    const struct cluster *cluster = dispatcher->services->cluster;
    size_t workers = job_workers(&job->spec), here = cluster_local_workers(cluster, workers);
    size_t useful = size_min((size_t)job->record.useful_threads, dispatcher->services->max_threads);
    bool working = runner_busy(job->runner), intermittent = job->kind->intermittent != NULL;
    struct job_activity activity = job_activity(job);
    bool due = interruption_is_due(job, false);
    bool wants = intermittent ? !working && activity.ready : job_is_queued(job);
    bool holds_model = activity.loaded && !runner_lacked_memory(job->runner);
    size_t bytes = size_mul((size_t)job->record.memory_bytes, here);
    /* The whole queue waits behind an intermittent job, so one that a smaller budget cannot hold
     * must get its turn, and fail. */
    if (intermittent && !working && !holds_model)
        bytes = size_min(bytes, dispatcher->services->budget.memory_bytes);
    return (struct claim){
        .priority = job->record.priority,
        .memory_bytes = bytes,
        .useful_threads = job->spec.threads ? size_min(useful, job->spec.threads) : useful,
        .extra_workers = job->kind->parent ? 0 : here - 1,
        .family_threads = job->spec.threads * here,
        .device_bytes = job_record_device_bytes(&job->record),
        .needs_hosts = workers > here && !job->kind->parent,
        .intermittent = intermittent,
        .last_turn = job->last_turn,
        .wants = wants && !due && may_start_jobs(dispatcher),
        .loaded = working || holds_model,
        .working = working,
        .leaving = due,
        .young = now - job->running_since < fmax(dispatcher->min_run_seconds, job->min_run_seconds),
        .suspect = job->suspect && !intermittent,
        .devices = job->devices,
        .failed_devices = job->failed_devices,
    };
}

/* Returns a claim with its decision for each job, in the same order. The caller frees them. */
static struct claim *consult(const struct dispatcher *dispatcher) {
    size_t count = job_list_count(dispatcher->jobs);
    struct claim *claims = memory_new(count + 1, sizeof *claims), *claim = claims;
    double now = clock_monotonic();
    for (struct job *job = first_job(dispatcher->jobs); job; job = next_job(job), claim++) {
        job->place = (size_t)(claim - claims);
        *claim = claim_of(dispatcher, job, now);
        claim->parent = job->parent ? &claims[job->parent->place] : NULL;
    }
    struct plan_demand demand = plan_memory_demand(dispatcher->plan_memory);
    const struct claim plan = {
        .priority = demand.priority, .memory_bytes = demand.bytes, .plan = true};
    const struct budget budget = budget_with_devices(dispatcher->services->budget, gpus_found());
    plan_memory_answer(dispatcher->plan_memory, demand,
                       policy_decide_with_plan(claims, count, budget, &plan));
    return claims;
}

/* Jobs come before loaded models, but start only once the predictions under way have made room. */
static void claim_memory(struct dispatcher *dispatcher, struct claim *claims, size_t count) {
    size_t bytes = 0;
    for (const struct claim *claim = claims; claim < claims + count; claim++)
        if (claim->loaded || claim->decision == DECISION_START)
            bytes = size_add(bytes, claim->memory_bytes);
    dispatcher->awaits_serving = !serving_yield(dispatcher->services->serving,
                                                dispatcher->services->budget.memory_bytes, bytes);
    for (struct claim *claim = claims; dispatcher->awaits_serving && claim < claims + count;
         claim++)
        if (claim->decision == DECISION_START && !claim->loaded)
            *claim =
                (struct claim){.intermittent = claim->intermittent, .decision = DECISION_NO_MEMORY};
}

/* Carrying out its decisions */

static void start(struct job *job) {
    const char *again = has_reason(job, WORKER_LOST) ? WORKER_LOST : NULL;
    job_become(job, JOB_RUNNING, has_reason(job, DAEMON_RESTART) ? DAEMON_RESTART : again);
    job->begun = false;

    struct error error;
    if (!job->kind->start(job, &error))
        job_fail(job, &error);
}

static void start_turn(struct dispatcher *dispatcher, struct job *job, size_t memory_bytes) {
    struct error error;
    job->record.memory_bytes = (int64_t)memory_bytes;
    job->last_turn = ++dispatcher->turns;
    if (!job->kind->intermittent->work(job, &error))
        job_fail(job, &error);
}

/* A new reason for a queued job, or NULL. Jobs behind the first that waits keep the reason that
 * they have, since copying the first's would cost a write for each whenever it changes. */
static const char *new_reason(const struct job *job, const struct claim *claim) {
    const char *reason =
        disk_is_short(job->services->disk) ? DISK_FULL : waiting_reasons[claim->decision];
    bool keeps = has_reason(job, PREEMPTED) ||
                 (claim->behind && !has_reason(job, DISK_FULL) && *job->record.status.reason) ||
                 (disk_is_short(job->services->disk) && *job->record.status.reason);
    return !reason || keeps || has_reason(job, reason) ? NULL : reason;
}

static void carry_out(struct dispatcher *dispatcher, struct job *job, const struct claim *claim) {
    job->threads = claim->threads;
    job->devices = claim->threads ? claim->devices : 0;
    job->suspect &= !claim->working || claim->young;
    if (claim->threads) {
        job->control.threads = claim->threads;
        if (job->kind->trains)
            job->control.spare_from_step =
                job_list_first_needed_step(dispatcher->jobs, job->record.model_dir);
    }
    const char *reason = job_is_queued(job) ? new_reason(job, claim) : NULL;
    if (claim->decision == DECISION_START && claim->intermittent) {
        start_turn(dispatcher, job, claim->memory_bytes);
    } else if (claim->decision == DECISION_START ||
               (claim->intermittent && job_is_queued(job) && may_start_jobs(dispatcher))) {
        start(job); /* an intermittent job needs nothing until it has work */
    } else if (claim->decision == DECISION_PREEMPT) {
        job->interruption = INTERRUPTED_BY_PRIORITY;
        job->control.stop = true;
    } else if (claim->decision == DECISION_YIELD) {
        runner_yield(job->runner);
    } else if (claim->decision == DECISION_UNLOAD) {
        job->kind->intermittent->unload(job);
    } else if (reason) {
        job_become(job, JOB_QUEUED, reason);
    }
}

/* The interface */

void dispatch_jobs(struct dispatcher *dispatcher) {
    struct claim *claims = consult(dispatcher), *claim = claims;
    claim_memory(dispatcher, claims, job_list_count(dispatcher->jobs));
    for (struct job *job = first_job(dispatcher->jobs); job; job = next_job(job), claim++)
        if (job->presence == JOB_IN_STORE)
            carry_out(dispatcher, job, claim);
    free(claims);
}

const char *dispatch_waiting_reason(const struct dispatcher *dispatcher, const struct job *job) {
    assert(job->record.status.state == JOB_QUEUED);
    struct claim *claims = consult(dispatcher);
    const char *reason = new_reason(job, &claims[job->place]);
    free(claims);
    return reason;
}

struct budget dispatch_in_use(const struct dispatcher *dispatcher) {
    struct budget use = {0};
    for (const struct job *job = first_job(dispatcher->jobs); job; job = next_job(job)) {
        struct claim claim = claim_of(dispatcher, job, 0);
        use.threads += claim.working ? job->threads : 0;
        use.memory_bytes += claim.loaded ? claim.memory_bytes : 0;
        if (claim.working)
            claim_count_devices(&claim, use.device_bytes);
    }
    return use;
}
