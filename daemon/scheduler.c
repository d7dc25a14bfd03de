/* The scheduler.
 *
 * Nothing here reacts to a particular happening. Whatever may call for a decision asks for a
 * review, which looks at every unfinished job as it now is and does what is due. So there is one
 * place where jobs start, end and are freed, and it is never re-entered. Starting up is no special
 * case: a job that was left running goes back to the queue, and its run finds its own newest
 * checkpoint. */
#include "daemon/scheduler.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/team.h"
#include "daemon/runner.h"
#include "daemon/watcher.h"

#define WAITING_FOR_THREADS "waiting_for_threads"
#define DAEMON_RESTART "daemon_restart"

enum {
    SAVE_RETRY_MS = 1000
};

TAILQ_HEAD(job_list, job);

struct scheduler {
    struct job_host host;
    size_t threads;       /* the budget */
    struct job_list jobs; /* by priority, then by age */
    int64_t last_number;
    uint64_t turns;
    uv_timer_t retry;
    enum {
        SCHEDULER_NEW,
        SCHEDULER_STARTED,
        SCHEDULER_STOPPING,
    } phase;
};

static struct job *first_job(const struct scheduler *scheduler) {
    return TAILQ_FIRST(&scheduler->jobs);
}

static struct job *next_job(const struct job *job) {
    return TAILQ_NEXT(job, link);
}

static bool is_continuous(const struct job *job) {
    return job->spec.mode == MODE_CONTINUOUS_EVAL;
}

static bool is_waiting(const struct job *job) {
    return job->admission == ADMITTED && job->record.status.state == JOB_QUEUED;
}

static bool is_busy(const struct job *job) {
    return runner_busy(job->runner) || watcher_busy(job->watcher);
}

static bool uses(const struct job *job, const char *model_dir) {
    return !job_done(job) && strcmp(job->record.model_dir, model_dir) == 0;
}

static const struct job *find_trainer(const struct scheduler *scheduler, const char *model_dir) {
    for (const struct job *job = first_job(scheduler); job; job = next_job(job))
        if (mode_trains(job->spec.mode) && uses(job, model_dir))
            return job;
    return NULL;
}

/* Ending */

static void conclude(struct job *job, const struct outcome *outcome) {
    if (!outcome->ok && outcome->error.code != ERROR_STOPPED)
        job_fail(job, &outcome->error);
    if (!outcome->ok || (is_continuous(job) && !outcome->result.post_eval))
        return;
    if (outcome->result.post_eval)
        json_object_set_new(job->record.results, "post_eval", outcome->result.post_eval);
    job_become(job, JOB_SUCCEEDED, outcome->result.reason);
}

/* For a job that holds no thread: cancels it if that was asked, or else queues it again. */
static void interrupt(struct job *job) {
    struct job_status *status = &job->record.status;
    if (status->cancel_requested) {
        job_become(job, JOB_CANCELLED, NULL);
    } else if (status->state == JOB_RUNNING) {
        status->attempt++;
        job_become(job, JOB_QUEUED, DAEMON_RESTART);
    }
}

static void review_job(const struct scheduler *scheduler, struct job *job) {
    struct outcome outcome;
    if (runner_collect(job->runner, &outcome))
        conclude(job, &outcome);

    if (job->admission == ADMITTED && !job_done(job)) {
        bool leaving =
            job->record.status.cancel_requested || scheduler->phase == SCHEDULER_STOPPING;
        if (leaving && is_busy(job))
            job->control.stop = true;
        else if (leaving)
            interrupt(job);
        else if (job->watcher)
            watcher_review(job->watcher, find_trainer(scheduler, job->record.model_dir));
    }
    if (job->record.status.state != JOB_RUNNING) {
        watcher_close(job->watcher);
        job->watcher = NULL;
    }
}

/* Whether the store has the last word on a job. */
static bool is_over(const struct job *job) {
    return job->saves_under_way == 0 &&
           (job->admission == ADMISSION_FAILED || job_state_done(job->shown.state));
}

static void drop(struct scheduler *scheduler, struct job *job) {
    TAILQ_REMOVE(&scheduler->jobs, job, link);
    runner_free(job->runner);
    job_free(job);
}

/* Starting */

/* How many jobs hold at least one thread. */
struct load {
    size_t jobs;       /* all of them */
    size_t continuous; /* the continuous evaluators among those */
};

static struct load measure_load(const struct scheduler *scheduler) {
    struct load load = {0};
    for (const struct job *job = first_job(scheduler); job; job = next_job(job)) {
        load.jobs += runner_busy(job->runner);
        load.continuous += runner_busy(job->runner) && is_continuous(job);
    }
    return load;
}

/* One continuous evaluator may work on top of the budget, so that it and the trainers can never
 * keep each other waiting. */
static bool has_room(const struct scheduler *scheduler, struct load load, bool continuous) {
    if (continuous)
        return load.continuous == 0 || load.jobs < scheduler->threads;
    return load.jobs - (load.continuous > 0) < scheduler->threads;
}

/* Keeps retention away from the checkpoints that the directory's evaluators have yet to score. */
static void spare_checkpoints(const struct scheduler *scheduler, struct job *trainer) {
    uint64_t from = 0;
    for (const struct job *job = first_job(scheduler); job; job = next_job(job)) {
        if (is_continuous(job) && uses(job, trainer->record.model_dir)) {
            uint64_t next = watcher_next_step(job->watcher);
            from = from == 0 || next < from ? next : from;
        }
    }
    trainer->control.spare_from_step = from;
}

static void start(const struct scheduler *scheduler, struct job *job) {
    bool restarted = strcmp(job->record.status.reason, DAEMON_RESTART) == 0;
    job_become(job, JOB_RUNNING, restarted ? DAEMON_RESTART : NULL);
    job->begun = false;
    job->control.threads = 1;
    if (!job->runner)
        job->runner = runner_new(job);

    struct error error;
    bool ok;
    if (is_continuous(job)) {
        job->watcher = watcher_open(job, &error);
        ok = job->watcher != NULL;
        uv_async_send(&job->host->review);
    } else {
        spare_checkpoints(scheduler, job);
        ok = runner_start(job->runner, NULL, NULL, &error);
    }
    if (!ok)
        job_fail(job, &error);
}

static void start_jobs(const struct scheduler *scheduler) {
    struct load load = measure_load(scheduler);
    for (struct job *job = first_job(scheduler); job; job = next_job(job)) {
        if (!is_waiting(job))
            continue;
        if (is_continuous(job) || has_room(scheduler, load, false))
            start(scheduler, job);
        else if (strcmp(job->record.status.reason, WAITING_FOR_THREADS) != 0)
            job_become(job, JOB_QUEUED, WAITING_FOR_THREADS);
        load.jobs += runner_busy(job->runner);
    }
}

static struct job *next_to_score(const struct scheduler *scheduler) {
    struct job *chosen = NULL;
    for (struct job *job = first_job(scheduler); job; job = next_job(job))
        if (watcher_ready(job->watcher) && (!chosen || job->last_turn < chosen->last_turn))
            chosen = job;
    return chosen;
}

/* Evaluators take turns, whatever their priority, so that none is starved. */
static void start_scoring(struct scheduler *scheduler) {
    struct job *chosen;
    while ((chosen = next_to_score(scheduler)) &&
           has_room(scheduler, measure_load(scheduler), true)) {
        chosen->last_turn = ++scheduler->turns;
        struct error error;
        if (!watcher_work(chosen->watcher, &error))
            job_fail(chosen, &error);
    }
    for (struct job *job = first_job(scheduler); chosen && job; job = next_job(job))
        if (job->watcher && runner_busy(job->runner))
            runner_yield(job->runner);
}

/* Sharing */

static size_t useful_threads(const struct job *job) {
    size_t useful = size_min((size_t)job->record.useful_threads, job->host->max_threads);
    return job->spec.threads ? size_min(useful, job->spec.threads) : useful;
}

/* Every job that works has one thread. The rest are dealt out in rounds, in the order of the list.
 */
static void share_threads(const struct scheduler *scheduler) {
    size_t dealt = 0;
    for (struct job *job = first_job(scheduler); job; job = next_job(job)) {
        job->threads = runner_busy(job->runner);
        dealt += job->threads;
    }
    for (size_t before = 0; dealt > before && dealt < scheduler->threads;) {
        before = dealt;
        for (struct job *job = first_job(scheduler); job; job = next_job(job)) {
            if (job->threads && job->threads < useful_threads(job) && dealt < scheduler->threads) {
                job->threads++;
                dealt++;
            }
        }
    }
    for (struct job *job = first_job(scheduler); job; job = next_job(job)) {
        if (!job->threads)
            continue;
        job->control.threads = job->threads;
        if (mode_trains(job->spec.mode))
            spare_checkpoints(scheduler, job);
    }
}

/* Reviewing */

static void on_retry(uv_timer_t *timer) {
    const struct scheduler *scheduler = timer->data;
    for (struct job *job = first_job(scheduler); job; job = next_job(job))
        if (job->unsaved && job->admission == ADMITTED && job->saves_under_way == 0)
            job_save(job);
}

static void on_review(uv_async_t *handle) {
    struct scheduler *scheduler = handle->data;
    if (scheduler->phase == SCHEDULER_NEW)
        return;
    for (struct job *job = first_job(scheduler), *next; job; job = next) {
        next = next_job(job);
        review_job(scheduler, job);
        if (is_over(job))
            drop(scheduler, job);
        else if (job->unsaved && !uv_is_active((uv_handle_t *)&scheduler->retry))
            uv_timer_start(&scheduler->retry, on_retry, SAVE_RETRY_MS, 0);
    }
    if (scheduler->phase == SCHEDULER_STARTED) {
        start_jobs(scheduler);
        start_scoring(scheduler);
    }
    share_threads(scheduler);
}

static void on_event(struct job *source, const struct event *event) {
    if (event->type != EVENT_TRAIN_BEGIN && event->type != EVENT_CHECKPOINT)
        return;
    const struct scheduler *scheduler = source->host->review.data;
    for (struct job *job = first_job(scheduler); job; job = next_job(job))
        if (job->watcher && uses(job, source->record.model_dir))
            watcher_hear(job->watcher, event);
    uv_async_send(&source->host->review);
}

/* Submitting and asking */

bool scheduler_check_model_dir(const struct scheduler *scheduler, const char *model_dir,
                               bool trains, struct error *error) {
    const struct job *trainer = trains ? find_trainer(scheduler, model_dir) : NULL;
    if (trainer) {
        error_set(error, ERROR_CONFLICT, "the unfinished job %s trains in %s", trainer->record.id,
                  model_dir);
        error_locate(error, "", "model_dir");
        return fail_hint(error, "wait for that job, cancel it, or choose another model_dir");
    }
    for (const struct job *job = first_job(scheduler); job; job = next_job(job)) {
        const char *other = job->record.model_dir;
        if (!job_done(job) && path_within(model_dir, other) != path_within(other, model_dir)) {
            error_set_nested(error, model_dir, other);
            return false;
        }
    }
    return true;
}

/* Jobs are added oldest first. */
static struct job *add(struct scheduler *scheduler, struct job_record *record) {
    struct job *job = job_new(&scheduler->host, record);
    struct job *ahead = TAILQ_LAST(&scheduler->jobs, job_list);
    while (ahead && ahead->record.priority < job->record.priority)
        ahead = TAILQ_PREV(ahead, job_list, link);
    if (ahead)
        TAILQ_INSERT_AFTER(&scheduler->jobs, ahead, job, link);
    else
        TAILQ_INSERT_HEAD(&scheduler->jobs, job, link);
    return job;
}

void scheduler_submit(struct scheduler *scheduler, struct job_record *record,
                      admission_callback *on_admitted, void *context) {
    record->number = ++scheduler->last_number;
    struct job *job = add(scheduler, record);

    /* If it will have to wait, the answer to its submission should say so already. */
    struct load load = measure_load(scheduler);
    for (const struct job *ahead = job; (ahead = TAILQ_PREV(ahead, job_list, link));)
        load.jobs += ahead->record.status.state == JOB_QUEUED && !is_continuous(ahead);
    if (!is_continuous(job) && !has_room(scheduler, load, false))
        memcpy(job->record.status.reason, WAITING_FOR_THREADS, sizeof WAITING_FOR_THREADS);
    job_admit(job, on_admitted, context);
}

struct job *scheduler_find(const struct scheduler *scheduler, const char *id) {
    for (struct job *job = first_job(scheduler); job; job = next_job(job))
        if (strcmp(job->record.id, id) == 0)
            return job;
    return NULL;
}

json_t *scheduler_describe_running(const struct scheduler *scheduler) {
    json_t *running = json_object();
    for (const struct job *job = first_job(scheduler); job; job = next_job(job)) {
        if (job->shown.state == JOB_RUNNING) {
            json_t *description = job_describe(job);
            json_object_set_new(running, job->record.id, json_deep_copy(description));
            json_decref(description);
        }
    }
    return running;
}

size_t scheduler_threads_in_use(const struct scheduler *scheduler) {
    size_t threads = 0;
    for (const struct job *job = first_job(scheduler); job; job = next_job(job))
        threads += job->threads;
    return threads;
}

/* Opening and closing */

static void recover(void *scheduler, struct job_record *record) {
    add(scheduler, record);
}

struct scheduler *scheduler_open(uv_loop_t *loop, struct store *store, struct database *database,
                                 const struct roots *roots, size_t threads, struct error *error) {
    struct scheduler *scheduler = memory_new(1, sizeof *scheduler);
    scheduler->host = (struct job_host){.store = store,
                                        .roots = roots,
                                        .max_threads = size_min(threads, TEAM_MAX),
                                        .on_event = on_event};
    scheduler->threads = threads;
    TAILQ_INIT(&scheduler->jobs);
    uv_async_init(loop, &scheduler->host.review, on_review);
    uv_timer_init(loop, &scheduler->retry);
    scheduler->host.review.data = scheduler->retry.data = scheduler;

    scheduler->last_number = read_last_job_number(database);
    read_unfinished_jobs(database, recover, scheduler);
    for (struct job *job = first_job(scheduler); job; job = next_job(job)) {
        read_accounted(database, job->record.number, &job->accounted);
        job->has_saved = read_wrote_checkpoint(database, job->record.number, ANY_STEP);
    }
    bool ok = database_finish(database, error);
    for (struct job *job = first_job(scheduler); ok && job; job = next_job(job))
        if (!job_done(job))
            interrupt(job);

    /* The first client should see the jobs as they now are. */
    while (store_busy(store))
        uv_run(loop, UV_RUN_ONCE);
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
    for (struct job *job = first_job(scheduler); job; job = next_job(job))
        job_wake_waiters(job);
    uv_async_send(&scheduler->host.review);
}

bool scheduler_busy(const struct scheduler *scheduler) {
    for (const struct job *job = first_job(scheduler); job; job = next_job(job))
        if (runner_busy(job->runner) || job->watcher)
            return true;
    return false;
}

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
}

static void on_retry_closed(uv_handle_t *handle) {
    struct scheduler *scheduler = handle->data;
    uv_close((uv_handle_t *)&scheduler->host.review, on_closed);
}

void scheduler_close(struct scheduler *scheduler) {
    if (!scheduler)
        return;
    assert(!scheduler_busy(scheduler));
    for (struct job *job = first_job(scheduler), *next; job; job = next) {
        next = next_job(job);
        drop(scheduler, job);
    }
    uv_close((uv_handle_t *)&scheduler->retry, on_retry_closed);
}
