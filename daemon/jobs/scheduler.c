/* The scheduler.
 *
 * Nothing here reacts to a particular happening. Whatever may call for a decision asks for a
 * review, which looks at every job as it now is and does what is due. So there is one place where
 * jobs start, end and are freed, and it is never re-entered. While the mere passing of time can
 * make something due, a timer asks for reviews too; an idle daemon has none. */
#include "daemon/jobs/scheduler.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "daemon/files/pin.h"
#include "daemon/jobs/interruption.h"
#include "daemon/jobs/recovery.h"

enum {
    TICK_MS = 200
};

static const double save_retry_seconds = 1;
/* How much of its run time a kill may give back to a job with a limit: a share, within bounds. */
static const double clock_share = 0.05, clock_least_seconds = 0.5, clock_most_seconds = 30;

static const char *const waiting_reasons[VERDICT_COUNT] = {
    [VERDICT_NO_THREAD] = "waiting_for_threads",
    [VERDICT_NO_MEMORY] = "waiting_for_memory",
    [VERDICT_NO_HOSTS] = "waiting_for_hosts",
    [VERDICT_NOT_ALONE] = DAEMON_RESTART,
};

struct scheduler {
    struct job_host host;
    struct plan_memory *plan_memory;
    bool awaits_serving; /* to give memory back */
    double min_run_seconds;
    struct job_list jobs;
    int64_t last_number;
    uint64_t turns;
    uv_timer_t tick;
    enum {
        SCHEDULER_NEW,
        SCHEDULER_STARTED,
        SCHEDULER_STOPPING,
    } phase;
};

static bool is_queued(const struct job *job) {
    return job->admission != JOB_ABSENT && job->record.status.state == JOB_QUEUED;
}

static bool has_reason(const struct job *job, const char *reason) {
    return strcmp(job->record.status.reason, reason) == 0;
}

/* Ending */

static bool save_is_due(const struct job *job) {
    double since = clock_monotonic() - job->saved_at, limit = job->spec.timeout_seconds;
    if (job->admission != ADMITTED || job->saves_under_way || job_state_done(job->shown.state))
        return false;
    if (job->unsaved)
        return since >= save_retry_seconds;
    return job->record.status.state == JOB_RUNNING && limit > 0 &&
           since >= fmin(fmax(limit * clock_share, clock_least_seconds), clock_most_seconds);
}

/* By the time a job shows as done, its directory is free. */
static void interrupt(struct job *job, bool stopping) {
    struct error error;
    bool ends = job->record.status.cancel_requested || job_out_of_time(job);
    if (!ends || !runner_keeps_lock(job->runner) || !runner_release_lock(job->runner, &error))
        interruption_apply(job, stopping);
}

static void review_unfinished(const struct scheduler *scheduler, struct job *job) {
    bool stopping = scheduler->phase == SCHEDULER_STOPPING;
    if (interruption_is_due(job, stopping)) {
        if (stopping || job->record.status.cancel_requested)
            runner_hurry(job->runner);
        if (runner_busy(job->runner) || job_activity(job).busy)
            job->control.stop = true;
        else
            interrupt(job, stopping);
    } else if (job_activity(job).started) {
        job->kind->intermittent->review(job, &scheduler->jobs);
    } else if (!stopping && interruption_awaits_room(job) && interruption_has_room(job)) {
        job_resume(job);
    }
}

static void follow_plan(struct job *job) {
    int64_t bytes = (int64_t)runner_memory_bytes(job->runner);
    if (bytes == job->record.memory_bytes)
        return;
    job->record.memory_bytes = bytes;
    job_save(job);
}

static void review_job(const struct scheduler *scheduler, struct job *job) {
    if (runner_busy(job->runner))
        follow_plan(job);
    if (job->control.saved && !job->record.has_saved) {
        job->record.has_saved = true;
        job_save(job);
    }
    struct outcome outcome;
    if (runner_collect(job->runner, &outcome))
        interruption_conclude(job, &outcome);
    if (job->admission == ADMITTED && !job_done(job))
        review_unfinished(scheduler, job);
    if (job->record.status.state != JOB_RUNNING && job_activity(job).started)
        job->kind->intermittent->stop(job);
}

/* Whether the store has the last word on a job. */
static bool is_over(const struct job *job) {
    return job->saves_under_way == 0 && !job->deleting &&
           (job->admission == JOB_ABSENT || job_state_done(job->shown.state));
}

static void drop(struct scheduler *scheduler, struct job *job) {
    if (is_over(job))
        pin_release(scheduler->tick.loop, scheduler->host.roots, job->record.id);
    scheduler->host.departures++;
    TAILQ_REMOVE(&scheduler->jobs, job, link);
    runner_free(job->runner);
    job_free(job);
}

/* Starting */

static void start(struct job *job) {
    const char *again = has_reason(job, WORKER_LOST) ? WORKER_LOST : NULL;
    job_become(job, JOB_RUNNING, has_reason(job, DAEMON_RESTART) ? DAEMON_RESTART : again);
    job->begun = false;

    struct error error;
    if (!job->kind->start(job, &error))
        job_fail(job, &error);
}

static void start_turn(struct scheduler *scheduler, struct job *job, size_t memory_bytes) {
    struct error error;
    job->record.memory_bytes = (int64_t)memory_bytes;
    job->last_turn = ++scheduler->turns;
    if (!job->kind->intermittent->work(job, &error))
        job_fail(job, &error);
}

/* Allotting */

static bool may_start_jobs(const struct scheduler *scheduler) {
    return scheduler->phase == SCHEDULER_STARTED && !disk_is_short(scheduler->host.disk);
}

static struct claim claim_of(const struct scheduler *scheduler, const struct job *job, double now) {
    const struct cluster *cluster = scheduler->host.cluster;
    size_t workers = job_workers(&job->spec), here = cluster_local_workers(cluster, workers);
    size_t useful = size_min((size_t)job->record.useful_threads, scheduler->host.max_threads);
    bool working = runner_busy(job->runner), evaluator = job->kind->intermittent != NULL;
    struct job_activity activity = job_activity(job);
    bool due = interruption_is_due(job, false);
    bool wants = evaluator ? !working && activity.ready : is_queued(job);
    bool holds_model = activity.loaded && !runner_lacked_memory(job->runner);
    size_t bytes = size_mul((size_t)job->record.memory_bytes, here);
    /* The whole queue waits behind an evaluator, so one that a smaller budget cannot hold must get
     * its turn, and fail. */
    if (evaluator && !working && !holds_model)
        bytes = size_min(bytes, scheduler->host.budget.memory_bytes);
    return (struct claim){
        .priority = job->record.priority,
        .memory_bytes = bytes,
        .useful_threads = job->spec.threads ? size_min(useful, job->spec.threads) : useful,
        .extra_workers = here - 1,
        .needs_hosts = workers > here,
        .evaluator = evaluator,
        .last_turn = job->last_turn,
        .wants = wants && !due && may_start_jobs(scheduler),
        .loaded = working || holds_model,
        .working = working,
        .leaving = due,
        .young = now - job->running_since < fmax(scheduler->min_run_seconds, job->min_run_seconds),
        .suspect = job->suspect && !evaluator,
    };
}

/* An answered claim for each job, in the same order. The caller frees them. */
static struct claim *consult(const struct scheduler *scheduler) {
    size_t count = job_list_count(&scheduler->jobs);
    struct claim *claims = memory_new(count + 1, sizeof *claims), *claim = claims;
    double now = clock_monotonic();
    for (const struct job *job = first_job(&scheduler->jobs); job; job = next_job(job))
        *claim++ = claim_of(scheduler, job, now);
    struct plan_demand demand = plan_memory_demand(scheduler->plan_memory);
    const struct claim plan = {
        .priority = demand.priority, .memory_bytes = demand.bytes, .plan = true};
    plan_memory_answer(scheduler->plan_memory, demand,
                       policy_decide_with_plan(claims, count, scheduler->host.budget, &plan));
    return claims;
}

/* Jobs come before loaded models, but start only once the predictions under way have made room. */
static void claim_memory(struct scheduler *scheduler, struct claim *claims, size_t count) {
    size_t bytes = 0;
    for (const struct claim *claim = claims; claim < claims + count; claim++)
        if (claim->loaded || claim->verdict == VERDICT_START)
            bytes = size_add(bytes, claim->memory_bytes);
    scheduler->awaits_serving =
        !serving_yield(scheduler->host.serving, scheduler->host.budget.memory_bytes, bytes);
    for (struct claim *claim = claims; scheduler->awaits_serving && claim < claims + count; claim++)
        if (claim->verdict == VERDICT_START && !claim->loaded)
            *claim = (struct claim){.evaluator = claim->evaluator, .verdict = VERDICT_NO_MEMORY};
}

/* A new reason for a queued job, or NULL. Those far back in the line keep the one that they have:
 * following the first would cost a write for each whenever it changes. */
static const char *new_reason(const struct job *job, const struct claim *claim) {
    const char *reason =
        disk_is_short(job->host->disk) ? DISK_FULL : waiting_reasons[claim->verdict];
    bool keeps = has_reason(job, PREEMPTED) ||
                 (claim->behind && !has_reason(job, DISK_FULL) && *job->record.status.reason) ||
                 (disk_is_short(job->host->disk) && *job->record.status.reason);
    return !reason || keeps || has_reason(job, reason) ? NULL : reason;
}

static void obey(struct scheduler *scheduler, struct job *job, const struct claim *claim) {
    job->threads = claim->threads;
    job->suspect &= !claim->working || claim->young;
    if (claim->threads) {
        job->control.threads = claim->threads;
        if (job->kind->trains)
            job->control.spare_from_step =
                job_list_first_needed_step(&scheduler->jobs, job->record.model_dir);
    }
    const char *reason = is_queued(job) ? new_reason(job, claim) : NULL;
    if (claim->verdict == VERDICT_START && claim->evaluator) {
        start_turn(scheduler, job, claim->memory_bytes);
    } else if (claim->verdict == VERDICT_START ||
               (claim->evaluator && is_queued(job) && may_start_jobs(scheduler))) {
        start(job); /* an evaluator needs nothing to wait for checkpoints */
    } else if (claim->verdict == VERDICT_PREEMPT) {
        job->interruption = INTERRUPTED_BY_PRIORITY;
        job->control.stop = true;
    } else if (claim->verdict == VERDICT_YIELD) {
        runner_yield(job->runner);
    } else if (claim->verdict == VERDICT_UNLOAD) {
        job->kind->intermittent->unload(job);
    } else if (reason) {
        job_become(job, JOB_QUEUED, reason);
    }
}

static void number_queue(const struct scheduler *scheduler) {
    size_t position = 0;
    for (struct job *job = first_job(&scheduler->jobs); job; job = next_job(job))
        job->queue_position = is_queued(job) && !job->kind->intermittent ? ++position : 0;
}

/* Reviewing */

static bool watches_disk(const struct scheduler *scheduler) {
    bool awaited = disk_is_short(scheduler->host.disk);
    for (const struct job *job = first_job(&scheduler->jobs); job; job = next_job(job))
        awaited |= interruption_awaits_room(job);
    return awaited;
}

static bool needs_ticks(const struct scheduler *scheduler) {
    for (const struct job *job = first_job(&scheduler->jobs); job; job = next_job(job))
        if (runner_busy(job->runner) || job->unsaved ||
            (job_activity(job).started && job->spec.timeout_seconds > 0))
            return true;
    return scheduler->awaits_serving || watches_disk(scheduler);
}

static void on_tick(uv_timer_t *timer) {
    struct scheduler *scheduler = timer->data;
    if (scheduler->phase == SCHEDULER_STOPPING)
        return;
    for (struct job *job = first_job(&scheduler->jobs); job; job = next_job(job))
        if (save_is_due(job))
            job_save(job);
    if (watches_disk(scheduler))
        disk_look(scheduler->host.disk, &scheduler->host.review);
    uv_async_send(&scheduler->host.review);
}

static void on_review(uv_async_t *handle) {
    struct scheduler *scheduler = handle->data;
    if (scheduler->phase == SCHEDULER_NEW)
        return;
    for (struct job *job = first_job(&scheduler->jobs), *next; job; job = next) {
        next = next_job(job);
        review_job(scheduler, job);
        if (is_over(job))
            drop(scheduler, job);
    }
    struct claim *claims = consult(scheduler), *claim = claims;
    claim_memory(scheduler, claims, job_list_count(&scheduler->jobs));
    for (struct job *job = first_job(&scheduler->jobs); job; job = next_job(job), claim++)
        if (job->admission == ADMITTED)
            obey(scheduler, job, claim);
    free(claims);
    number_queue(scheduler);

    uv_handle_t *tick = (uv_handle_t *)&scheduler->tick;
    if (!uv_is_active(tick) && !uv_is_closing(tick) && needs_ticks(scheduler))
        uv_timer_start(&scheduler->tick, on_tick, TICK_MS, 0);
}

static void on_event(struct job *source, const struct event *event) {
    if (event->type != EVENT_TRAIN_BEGIN && event->type != EVENT_CHECKPOINT)
        return;
    const struct scheduler *scheduler = source->host->review.data;
    for (struct job *job = first_job(&scheduler->jobs); job; job = next_job(job))
        if (job->kind->on_trainer_event && job_uses(job, source->record.model_dir))
            job->kind->on_trainer_event(job, event);
    uv_async_send(&source->host->review);
}

/* Submitting and asking */

void scheduler_submit(struct scheduler *scheduler, struct job_record *record,
                      admission_callback *on_admitted, void *context) {
    record->number = ++scheduler->last_number;
    struct job *job = job_new(&scheduler->host, record);
    job_list_insert(&scheduler->jobs, job);

    /* If it will have to wait, the answer to its submission should say so already. */
    struct claim *claims = consult(scheduler), *claim = claims;
    for (const struct job *ahead = job; (ahead = TAILQ_PREV(ahead, job_list, link));)
        claim++;
    const char *reason = new_reason(job, claim);
    text_format(job->record.status.reason, sizeof job->record.status.reason, "%s",
                reason ? reason : "");
    free(claims);
    number_queue(scheduler);
    job_admit(job, on_admitted, context);
}

struct job *scheduler_adopt(struct scheduler *scheduler, struct job_record *record) {
    assert(job_state_done(record->status.state));
    struct job *job = job_new(&scheduler->host, record);
    job_list_insert(&scheduler->jobs, job);
    uv_async_send(&scheduler->host.review);
    return job;
}

void scheduler_set_priority(struct scheduler *scheduler, struct job *job, int64_t priority) {
    TAILQ_REMOVE(&scheduler->jobs, job, link);
    job->record.priority = priority;
    job_list_insert(&scheduler->jobs, job);
    number_queue(scheduler);
    job_save(job);
}

const struct job_list *scheduler_jobs(const struct scheduler *scheduler) {
    return &scheduler->jobs;
}

struct job *scheduler_find(const struct scheduler *scheduler, const char *id) {
    return job_list_find(&scheduler->jobs, id);
}

uint64_t scheduler_departures(const struct scheduler *scheduler) {
    return scheduler->host.departures;
}

json_t *scheduler_describe_running(const struct scheduler *scheduler) {
    json_t *running = json_object();
    for (const struct job *job = first_job(&scheduler->jobs); job; job = next_job(job)) {
        if (job->shown.state == JOB_RUNNING) {
            json_t *description = job_describe(job);
            json_object_set_new(running, job->record.id, json_deep_copy(description));
            json_decref(description);
        }
    }
    return running;
}

void scheduler_set_budget(struct scheduler *scheduler, struct budget budget) {
    scheduler->host.budget = budget;
    uv_async_send(&scheduler->host.review);
}

struct budget scheduler_in_use(const struct scheduler *scheduler) {
    struct budget use = {.memory_bytes = serving_memory_bytes(scheduler->host.serving)};
    for (const struct job *job = first_job(&scheduler->jobs); job; job = next_job(job)) {
        struct claim claim = claim_of(scheduler, job, 0);
        use.threads += claim.working ? job->threads : 0;
        use.memory_bytes += claim.loaded ? claim.memory_bytes : 0;
    }
    return use;
}

/* Opening and closing */

struct scheduler *scheduler_open(const struct scheduler_setup *setup, struct database *database,
                                 struct error *error) {
    struct scheduler *scheduler = memory_new(1, sizeof *scheduler);
    scheduler->host = (struct job_host){.store = setup->store,
                                        .roots = setup->roots,
                                        .disk = setup->disk,
                                        .cluster = setup->cluster,
                                        .serving = setup->serving,
                                        .budget = setup->budget,
                                        .max_threads = setup->max_threads,
                                        .on_event = on_event};
    scheduler->min_run_seconds = setup->min_run_seconds;
    TAILQ_INIT(&scheduler->jobs);
    uv_async_init(setup->loop, &scheduler->host.review, on_review);
    uv_timer_init(setup->loop, &scheduler->tick);
    scheduler->host.review.data = scheduler->tick.data = scheduler;

    scheduler->plan_memory = setup->plan_memory;
    plan_memory_set_review(setup->plan_memory, &scheduler->host.review);
    serving_set_review(setup->serving, &scheduler->host.review);

    scheduler->last_number = read_last_job_number(database);
    bool ok = recovery_run(&scheduler->jobs, &scheduler->host, database, &setup->death, error);

    /* The first client should see the jobs as they now are. */
    while (store_busy(setup->store))
        uv_run(setup->loop, UV_RUN_ONCE);
    if (ok)
        return scheduler;
    scheduler_close(scheduler);
    return NULL;
}

void scheduler_start(struct scheduler *scheduler) {
    scheduler->phase = SCHEDULER_STARTED;
    uv_async_send(&scheduler->host.review);
}

void scheduler_stop(struct scheduler *scheduler) {
    scheduler->phase = SCHEDULER_STOPPING;
    for (struct job *job = first_job(&scheduler->jobs); job; job = next_job(job))
        job_wake_waiters(job);
    uv_async_send(&scheduler->host.review);
}

bool scheduler_busy(const struct scheduler *scheduler) {
    for (const struct job *job = first_job(&scheduler->jobs); job; job = next_job(job))
        if (runner_busy(job->runner) || job_activity(job).started)
            return true;
    return disk_looking(scheduler->host.disk);
}

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
}

static void on_tick_closed(uv_handle_t *handle) {
    struct scheduler *scheduler = handle->data;
    uv_close((uv_handle_t *)&scheduler->host.review, on_closed);
}

void scheduler_close(struct scheduler *scheduler) {
    if (!scheduler)
        return;
    assert(!scheduler_busy(scheduler));
    for (struct job *job = first_job(&scheduler->jobs), *next; job; job = next) {
        next = next_job(job);
        drop(scheduler, job);
    }
    plan_memory_set_review(scheduler->plan_memory, NULL);
    serving_set_review(scheduler->host.serving, NULL);
    scheduler->phase = SCHEDULER_NEW; /* a review may still be pending */
    uv_close((uv_handle_t *)&scheduler->tick, on_tick_closed);
}
