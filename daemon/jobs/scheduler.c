/* Nothing here reacts to a particular event. Whatever may call for a decision asks for a review,
 * which looks at every job as it is and does what is due, and then has dispatch.c hand out threads
 * and memory. So there is one place where jobs start, end and are freed, and it is never
 * re-entered. While the mere passing of time can make something due, a timer asks for reviews too;
 * an idle daemon has none. */
#include "daemon/jobs/scheduler.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "daemon/files/pin.h"
#include "daemon/jobs/dispatch.h"
#include "daemon/jobs/gpu_search.h"
#include "daemon/jobs/interruption.h"
#include "daemon/jobs/recovery.h"

enum {
    TICK_MS = 200
};

static const double save_retry_seconds = 1;
/* A job with a time limit is saved this often: a share of the limit, within bounds. After a crash,
 * that much of its run time may go uncounted. */
static const double clock_share = 0.05, clock_least_seconds = 0.5, clock_most_seconds = 30;

struct scheduler {
    struct job_services services;
    struct job_list jobs;
    struct dispatcher dispatcher;
    struct gpu_search gpu_search;
    int64_t last_number;
    uv_timer_t tick;
    enum {
        SCHEDULER_NEW,
        SCHEDULER_STARTED,
        SCHEDULER_STOPPING,
    } phase;
};

/* Ending */

static bool save_is_due(const struct job *job) {
    double since = clock_monotonic() - job->saved_at, limit = job->spec.timeout_seconds;
    if (job->presence != JOB_IN_STORE || job->saves_under_way || job_state_done(job->shown.state))
        return false;
    if (job->unsaved)
        return since >= save_retry_seconds;
    return job->record.status.state == JOB_RUNNING && limit > 0 &&
           since >= fmin(fmax(limit * clock_share, clock_least_seconds), clock_most_seconds);
}

/* A job that is to end gives up its lock first, so that its directory is free once it shows as
 * done. */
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
        else if (!job_activity(job).awaits_children)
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

/* A child outlives its parent only where the daemon has had to fail that one at once. */
static void review_family(struct job *job) {
    if (job->kind->parent)
        job->kind->parent->review(job);
    else if (*job->record.parent && (!job->parent || job_done(job->parent)))
        job_cancel(job);
}

static void review_job(const struct scheduler *scheduler, struct job *job) {
    if (runner_busy(job->runner))
        follow_plan(job);
    if (job->control.saved && !job->record.has_saved) {
        job->record.has_saved = true;
        job_save(job);
    }
    struct runner_result result;
    if (runner_collect(job->runner, &result))
        interruption_conclude(job, &result);
    if (job->presence == JOB_IN_STORE && !job_done(job))
        review_family(job);
    if (job->presence == JOB_IN_STORE && !job_done(job))
        review_unfinished(scheduler, job);
    if (job->record.status.state != JOB_RUNNING && job_activity(job).started)
        job->kind->intermittent->stop(job);
}

/* Whether the job is done and the store has all of it, so that it can leave memory. */
static bool is_over(const struct job *job) {
    return job->saves_under_way == 0 && !job->deleting && !job_activity(job).busy &&
           (job->presence == JOB_NOT_IN_STORE || job_state_done(job->shown.state));
}

static void tell_parent_of_end(const struct job *job) {
    if (!job->parent || job_done(job->parent))
        return;
    if (job->presence == JOB_IN_STORE)
        job->parent->kind->parent->on_child_ended(job->parent, job);
    uv_async_send(&job->services->review);
}

static void drop(struct scheduler *scheduler, struct job *job) {
    if (is_over(job))
        pin_release(scheduler->tick.loop, scheduler->services.roots, job->record.id);
    scheduler->services.departures++;
    TAILQ_REMOVE(&scheduler->jobs, job, link);
    runner_free(job->runner);
    job_free(job);
}

/* Reviewing */

static bool watches_disk(const struct scheduler *scheduler) {
    bool awaited = disk_is_short(scheduler->services.disk);
    for (const struct job *job = first_job(&scheduler->jobs); job; job = next_job(job))
        awaited |= interruption_awaits_room(job);
    return awaited;
}

static bool needs_ticks(const struct scheduler *scheduler) {
    for (const struct job *job = first_job(&scheduler->jobs); job; job = next_job(job))
        if (runner_busy(job->runner) || job->unsaved || job_activity(job).retries ||
            (job_activity(job).started && job->spec.timeout_seconds > 0))
            return true;
    return scheduler->dispatcher.awaits_serving || scheduler->gpu_search.is_running ||
           watches_disk(scheduler);
}

static void on_tick(uv_timer_t *timer) {
    struct scheduler *scheduler = timer->data;
    if (scheduler->phase == SCHEDULER_STOPPING)
        return;
    for (struct job *job = first_job(&scheduler->jobs); job; job = next_job(job))
        if (save_is_due(job))
            job_save(job);
    if (watches_disk(scheduler))
        disk_look(scheduler->services.disk, &scheduler->services.review);
    uv_async_send(&scheduler->services.review);
}

static void on_review(uv_async_t *handle) {
    struct scheduler *scheduler = handle->data;
    if (scheduler->phase == SCHEDULER_NEW)
        return;
    for (struct job *job = first_job(&scheduler->jobs), *next; job; job = next) {
        next = next_job(job);
        review_job(scheduler, job);
        if (is_over(job)) {
            tell_parent_of_end(job);
            drop(scheduler, job);
        }
    }
    gpu_search_poll(&scheduler->gpu_search);
    dispatch_jobs(&scheduler->dispatcher);
    job_list_number_queue(&scheduler->jobs);

    uv_handle_t *tick = (uv_handle_t *)&scheduler->tick;
    if (!uv_is_active(tick) && !uv_is_closing(tick) && needs_ticks(scheduler))
        uv_timer_start(&scheduler->tick, on_tick, TICK_MS, 0);
}

static void on_event(struct job *source, const struct event *event) {
    if (event->type != EVENT_TRAIN_BEGIN && event->type != EVENT_CHECKPOINT)
        return;
    const struct scheduler *scheduler = source->services->review.data;
    for (struct job *job = first_job(&scheduler->jobs); job; job = next_job(job))
        if (job->kind->on_trainer_event && job_uses(job, source->record.model_dir))
            job->kind->on_trainer_event(job, event);
    uv_async_send(&source->services->review);
}

/* Submitting and asking */

void scheduler_submit(struct scheduler *scheduler, struct job_record *record,
                      presence_callback *on_stored, void *context) {
    record->number = ++scheduler->last_number;
    struct job *job = job_new(&scheduler->services, record);
    job_list_add(&scheduler->jobs, job);

    /* If it will have to wait, the reply to its submission should say so already. */
    const char *reason =
        job_is_queued(job) ? dispatch_waiting_reason(&scheduler->dispatcher, job) : NULL;
    if (reason)
        text_format(job->record.status.reason, sizeof job->record.status.reason, "%s", reason);
    job_list_number_queue(&scheduler->jobs);
    job_store_new(job, on_stored, context);
}

struct job *scheduler_adopt(struct scheduler *scheduler, struct job_record *record) {
    assert(job_state_done(record->status.state));
    struct job *job = job_new(&scheduler->services, record);
    job_list_insert(&scheduler->jobs, job);
    uv_async_send(&scheduler->services.review);
    return job;
}

static void set_priority(struct scheduler *scheduler, struct job *job, int64_t priority) {
    TAILQ_REMOVE(&scheduler->jobs, job, link);
    job->record.priority = priority;
    job_list_insert(&scheduler->jobs, job);
    if (job->presence != JOB_NOT_IN_STORE)
        job_save(job);
}

void scheduler_set_priority(struct scheduler *scheduler, struct job *job, int64_t priority) {
    set_priority(scheduler, job, priority);
    for (struct job *child = first_child(job); child; child = next_child(child))
        set_priority(scheduler, child, priority);
    job_list_number_queue(&scheduler->jobs);
}

const struct job_list *scheduler_jobs(const struct scheduler *scheduler) {
    return &scheduler->jobs;
}

struct job *scheduler_find(const struct scheduler *scheduler, const char *id) {
    return job_list_find(&scheduler->jobs, id);
}

struct waitlist *scheduler_states(struct scheduler *scheduler) {
    return &scheduler->services.states;
}

uint64_t scheduler_departures(const struct scheduler *scheduler) {
    return scheduler->services.departures;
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
    scheduler->services.budget = budget;
    uv_async_send(&scheduler->services.review);
}

struct budget scheduler_in_use(const struct scheduler *scheduler) {
    struct budget use = dispatch_in_use(&scheduler->dispatcher);
    use.memory_bytes += serving_memory_bytes(scheduler->services.serving);
    return use;
}

/* Opening and closing */

struct scheduler *scheduler_open(const struct scheduler_setup *setup, struct database *database,
                                 struct error *error) {
    struct scheduler *scheduler = memory_new(1, sizeof *scheduler);
    scheduler->services = (struct job_services){.daemon = setup->daemon,
                                                .store = setup->store,
                                                .roots = setup->roots,
                                                .disk = setup->disk,
                                                .cluster = setup->cluster,
                                                .serving = setup->serving,
                                                .registry = setup->registry,
                                                .notifies = setup->notifies,
                                                .budget = setup->budget,
                                                .max_threads = setup->max_threads,
                                                .on_event = on_event};
    scheduler->dispatcher = (struct dispatcher){.jobs = &scheduler->jobs,
                                                .services = &scheduler->services,
                                                .plan_memory = setup->plan_memory,
                                                .min_run_seconds = setup->min_run_seconds};
    TAILQ_INIT(&scheduler->jobs);
    uv_async_init(setup->loop, &scheduler->services.review, on_review);
    uv_timer_init(setup->loop, &scheduler->tick);
    scheduler->services.review.data = scheduler->tick.data = scheduler;

    plan_memory_set_review(setup->plan_memory, &scheduler->services.review);
    serving_set_review(setup->serving, &scheduler->services.review);

    scheduler->last_number = read_last_job_number(database);
    bool ok =
        recovery_run(&scheduler->jobs, &scheduler->services, database, &setup->last_exit, error);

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
    scheduler->dispatcher.starts_jobs = true;
    gpu_search_start(&scheduler->gpu_search, &scheduler->jobs);
    uv_async_send(&scheduler->services.review);
}

void scheduler_stop(struct scheduler *scheduler) {
    scheduler->phase = SCHEDULER_STOPPING;
    scheduler->dispatcher.starts_jobs = false;
    waitlist_wake(&scheduler->services.states);
    for (struct job *job = first_job(&scheduler->jobs); job; job = next_job(job))
        waitlist_wake(&job->waitlist);
    uv_async_send(&scheduler->services.review);
}

bool scheduler_busy(const struct scheduler *scheduler) {
    for (const struct job *job = first_job(&scheduler->jobs); job; job = next_job(job))
        if (runner_busy(job->runner) || job_activity(job).started || job_activity(job).busy)
            return true;
    return disk_looking(scheduler->services.disk);
}

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
}

static void on_tick_closed(uv_handle_t *handle) {
    struct scheduler *scheduler = handle->data;
    uv_close((uv_handle_t *)&scheduler->services.review, on_closed);
}

void scheduler_close(struct scheduler *scheduler) {
    if (!scheduler)
        return;
    assert(!scheduler_busy(scheduler));
    gpu_search_stop(&scheduler->gpu_search);
    for (struct job *job = first_job(&scheduler->jobs), *next; job; job = next) {
        next = next_job(job);
        drop(scheduler, job);
    }
    plan_memory_set_review(scheduler->dispatcher.plan_memory, NULL);
    serving_set_review(scheduler->services.serving, NULL);
    scheduler->phase = SCHEDULER_NEW; /* a review may still be pending */
    uv_close((uv_handle_t *)&scheduler->tick, on_tick_closed);
}
