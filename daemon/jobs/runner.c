/* A job's thread talks to the loop only through the store: each event is a write, and the job is
 * updated once it is on disk. The thread's last act is a barrier, so by the time the loop learns
 * that the run is over, all its rows are stored, and its model directory is unlocked unless the run
 * is to go on. */
#include "daemon/jobs/runner.h"

#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "checkpoint/model_dir.h"
#include "daemon/host/crash_marker.h"
#include "daemon/jobs/interruption.h"
#include "daemon/jobs/reservation.h"
#include "daemon/models/publishing.h"
#include "daemon/pool.h"
#include "daemon/workers/launcher.h"
#include "run/run.h"

enum {
    KEPT_LOCKS_MAX = 64 /* with all connections open, this fits in 1,024 descriptors */
};

struct runner {
    /* Fixed. */
    struct store *store;
    int64_t number;
    const struct job_kind *kind;
    struct run_setup setup;
    json_t *spec; /* a copy, since JSON is not shared between threads */
    char *model_dir;
    struct pin pin;
    struct publish_spec publish; /* borrows from `spec` */
    struct registry *registry;
    atomic_size_t *kept_locks;
    struct launch launch; /* used with more than one worker, or a GPU */
    struct reservation reservation;

    /* The thread's while there is one. */
    runner_task *task;
    void *task_context;
    struct write_list held; /* with RESUME_FROM_COMMIT, the writes since the last commit */
    struct runner_result result;
    int lock_fd; /* kept between runs, or -1 */

    /* The loop's. */
    struct job *job;
    uv_thread_t thread;
    enum {
        RUNNER_IDLE,
        RUNNER_RUNNING,
        RUNNER_RETURNED,
    } phase;
    bool yielding;
    struct error lost; /* why a write was lost, if one was */
};

/* A commit that waits, on the stack of the thread that asked for it. */
struct barrier {
    struct runner *runner;
    uv_sem_t passed;
    struct error lost;
};

/* On the loop */

/* After a lost write every commit fails, so no checkpoint is published past the gap. */
static void note_loss(struct runner *runner, const struct error *error) {
    if (runner->lost.code == ERROR_NONE)
        runner->lost = *error;
    runner->job->control.stop = true;
}

static void on_stored(const struct write *write, const struct error *error) {
    struct runner *runner = write->context;
    struct job *job = runner->job;
    if (job->kind->on_stored)
        job->kind->on_stored(job, write, error);
    if (error)
        note_loss(runner, error);
    else
        job_apply_write(job, write);
}

/* A barrier stores nothing, so it does not matter whether its own transaction failed. */
static void on_barrier(const struct write *write, const struct error *error) {
    (void)error;
    struct barrier *barrier = write->context;
    struct runner *runner = barrier->runner;
    if (runner->yielding)
        runner->job->control.stop = true;
    barrier->lost = runner->lost;
    uv_sem_post(&barrier->passed);
}

static void on_returned(const struct write *write, const struct error *error) {
    (void)error;
    struct runner *runner = write->context;
    runner->phase = RUNNER_RETURNED;
    uv_async_send(&runner->job->services->review);
}

/* On the run's threads */

static struct write *withdrawal_new(struct runner *runner, int64_t after_step) {
    return write_new((struct write){.type = WRITE_WITHDRAWAL,
                                    .job = runner->number,
                                    .withdrawal = {.after_step = after_step},
                                    .on_done = on_stored,
                                    .context = runner});
}

static void send_write(struct runner *runner, struct write *write) {
    struct write_list alone = STAILQ_HEAD_INITIALIZER(alone);
    bool holds = runner->kind->resumption == RESUME_FROM_COMMIT;
    struct write_list *list = holds ? &runner->held : &alone;
    STAILQ_INSERT_TAIL(list, write, link);
    if (!holds || write->type == WRITE_BARRIER)
        store_send(runner->store, list);
}

static void on_event(void *context, const struct event *event) {
    struct runner *runner = context;
    if (event->type == EVENT_TRAIN_BEGIN)
        send_write(runner, withdrawal_new(runner, (int64_t)event->step));

    bool accounts = runner->kind->resumption == RESUME_FROM_COMMIT &&
                    (event->type == EVENT_EVAL || event->type == EVENT_CHECKPOINT_SKIPPED);
    struct write write = {.type = accounts ? WRITE_ACCOUNT : WRITE_EVENT,
                          .job = runner->number,
                          .event = *event,
                          .on_done = on_stored,
                          .context = runner};
    write.event.fields = json_deep_copy(event->fields);
    send_write(runner, write_new(write));
}

static bool commit(void *context, struct error *error) {
    struct barrier barrier = {.runner = context};
    uv_sem_init(&barrier.passed, 0);
    send_write(barrier.runner,
               write_new((struct write){
                   .type = WRITE_BARRIER, .on_done = on_barrier, .context = &barrier}));
    uv_sem_wait(&barrier.passed);
    uv_sem_destroy(&barrier.passed);
    if (barrier.lost.code == ERROR_NONE)
        return true;
    *error = barrier.lost;
    return false;
}

void runner_keep_lock(struct runner *runner) {
    struct error ignored;             /* without the lock, the next run checks who has been there */
    if (runner->setup.trial.is_trial) /* so many may wait that they would take every lock */
        return;
    if (atomic_fetch_add(runner->kept_locks, 1) >= KEPT_LOCKS_MAX ||
        !file_exists(runner->model_dir) ||
        !model_dir_lock(runner->model_dir, &runner->lock_fd, &ignored))
        atomic_fetch_sub(runner->kept_locks, 1);
}

static void drop_lock(struct runner *runner) {
    if (runner->lock_fd < 0)
        return;
    close(runner->lock_fd);
    runner->lock_fd = -1;
    atomic_fetch_sub(runner->kept_locks, 1);
}

static bool do_nothing(void *context, struct run_result *result, struct error *error) {
    (void)context, (void)result, (void)error;
    return true;
}

static bool may_go_on(const struct runner_result *result) {
    return !result->ok && error_is_interruption(&result->error);
}

/* Workers plan in their own processes, out of reach of the reservation, so the job is planned here
 * first. */
static bool admit_workers(const struct runner *runner, struct error *error) {
    struct run_plan plan = {0};
    bool planned = run_plan(&runner->setup, &plan, error);
    run_plan_done(&plan);
    memory_trim();
    /* Any other error is left to the workers, which retry it if it is transient. */
    return planned || (error->code != ERROR_STOPPED && error->code != ERROR_NO_MEMORY);
}

static bool execute(struct runner *runner, struct run_result *result, struct error *error) {
    if (runner->launch.workers == 1 && !runner->launch.devices)
        return run_execute(&runner->setup, result, error);
    return admit_workers(runner, error) &&
           launcher_run(&runner->launch, &runner->setup, result, error);
}

bool runner_publish(struct runner *runner, const struct run_setup *setup, struct error *error) {
    const struct publishing publishing = {&runner->publish, setup, runner->pin.roots,
                                          runner->registry};
    return commit(runner, error) && (runner->result.published = publishing_run(&publishing, error));
}

static bool run_spec(void *context, struct run_result *result, struct error *error) {
    struct runner *runner = context;
    if (!execute(runner, result, error))
        return false;
    if (!runner->publish.model || runner_publish(runner, &runner->setup, error))
        return true;
    json_decref(result->post_eval);
    *result = (struct run_result){0};
    return false;
}

static void run(void *context) {
    struct runner *runner = context;
    struct runner_result *result = &runner->result;
    crash_marker_own_thread(runner->setup.owner);
    drop_lock(runner);
    if (runner->kind->resumption == RESUME_FROM_START)
        send_write(runner, withdrawal_new(runner, -1));
    result->ok = runner->task(runner->task_context, &result->run, &result->error);
    memory_trim();
    /* A lost write turns any result into a failure, which the commit tells. */
    if (runner->kind->trains && may_go_on(result) &&
        (commit(runner, &result->error) || may_go_on(result)))
        runner_keep_lock(runner);
    send_write(runner, write_new((struct write){
                           .type = WRITE_BARRIER, .on_done = on_returned, .context = runner}));
}

/* The interface */

static struct runner *runner_new(struct job *job) {
    struct job_services *services = job->services;
    struct runner *runner = memory_new(1, sizeof *runner);
    runner->job = job;
    runner->store = services->store;
    runner->number = job->record.number;
    runner->kind = job->kind;
    runner->kept_locks = &services->kept_locks;
    runner->launch = (struct launch){services->cluster, services->roots, job_workers(&job->spec),
                                     .parent = job->record.parent};
    runner->lock_fd = -1;
    runner->spec = json_deep_copy(job->record.spec);
    runner->model_dir = text_new("%s/%s", services->roots->runs, job->record.model_dir);
    struct job_spec own;
    struct error unreadable;
    if (job_spec_read(&own, runner->spec, &unreadable))
        runner->publish = own.publish;
    runner->registry = services->registry;
    STAILQ_INIT(&runner->held);
    pin_init(&runner->pin, services->roots, &job->record, job->record.spec, PIN_RUN);
    runner->setup = (struct run_setup){
        .spec = runner->spec,
        .model_dir = runner->model_dir,
        .owner = job->record.id,
        .trial = job->parent ? job->parent->kind->parent->child_setup(job->parent)
                             : (struct run_trial){0},
        .opener = &runner->pin.opener,
        .max_threads = services->max_threads,
        .memory_budget = services->budget.memory_bytes /
                         cluster_local_workers(services->cluster, runner->launch.workers),
        .control = &job->control,
        .listener = {.on_event = on_event, .commit = commit, .context = runner},
        .admission = {reservation_admit, &runner->reservation},
    };
    return runner;
}

struct runner *runner_of(struct job *job) {
    if (!job->runner)
        job->runner = runner_new(job);
    return job->runner;
}

void runner_free(struct runner *runner) {
    if (!runner)
        return;
    assert(!runner_busy(runner) && STAILQ_EMPTY(&runner->held));
    drop_lock(runner);
    json_decref(runner->spec);
    free(runner->model_dir);
    pin_done(&runner->pin);
    free(runner);
}

const struct run_setup *runner_setup(const struct runner *runner) {
    return &runner->setup;
}

const struct pin *runner_pin(const struct runner *runner) {
    return &runner->pin;
}

bool runner_start(struct runner *runner, runner_task *task, void *context, struct error *error) {
    assert(!runner_busy(runner));
    runner->task = task;
    runner->task_context = context;
    runner->launch.losses = interruption_worker_losses(runner->job);
    runner->launch.devices = runner->job->devices;
    runner->yielding = false;
    runner->setup.has_saved = runner->job->record.has_saved;
    runner->setup.started_at = runner->job->record.status.started_at;
    runner->setup.announced = runner->job->announced;
    runner->result = (struct runner_result){0};
    reservation_init(&runner->reservation, runner->job);
    runner->job->control.stop = false;
    if (!thread_start(&runner->thread, NULL, run, runner, error))
        return false;
    runner->phase = RUNNER_RUNNING;
    return true;
}

bool runner_start_spec(struct job *job, struct error *error) {
    struct runner *runner = runner_of(job);
    return runner_start(runner, run_spec, runner, error);
}

void runner_yield(struct runner *runner) {
    runner->yielding = true;
}

void runner_hurry(struct runner *runner) {
    if (runner)
        runner->launch.hurried = true;
}

bool runner_busy(const struct runner *runner) {
    return runner && runner->phase != RUNNER_IDLE;
}

size_t runner_memory_bytes(struct runner *runner) {
    size_t reserved = reservation_collect(&runner->reservation);
    return runner_lacked_memory(runner) ? runner->reservation.wanted_bytes : reserved;
}

bool runner_lacked_memory(const struct runner *runner) {
    return runner && runner->phase != RUNNER_RUNNING && runner->reservation.wanted_bytes > 0;
}

bool runner_collect(struct runner *runner, struct runner_result *result) {
    if (!runner || runner->phase != RUNNER_RETURNED)
        return false;
    uv_thread_join(&runner->thread);
    runner->phase = RUNNER_IDLE;
    *result = runner->result;
    if (runner->lost.code != ERROR_NONE) {
        json_decref(result->run.post_eval);
        json_decref(result->published);
        *result = (struct runner_result){.error = runner->lost};
        runner->lost.code = ERROR_NONE;
    }
    return true;
}

bool runner_keeps_lock(const struct runner *runner) {
    return runner && runner->lock_fd >= 0;
}

bool runner_release_lock(struct runner *runner, struct error *error) {
    return runner_start(runner, do_nothing, NULL, error);
}

void runner_withdraw(struct runner *runner, int64_t after_step) {
    assert(!runner_busy(runner));
    store_post(runner->store, withdrawal_new(runner, after_step));
}
