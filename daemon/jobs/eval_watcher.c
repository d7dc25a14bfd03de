/* The loop's side of continuous evaluation. The scoring is in eval/continuous_eval.h.
 *
 * A scan of the directory, on libuv's pool, is the only source of truth. One is made every second,
 * or as often as the last one asked for; file system events and a trainer's own events merely bring
 * it forward, since the former are lost on overflow and never come from another host. Scanning and
 * scoring never run at once. Unmapping a large model takes long, so that too is done on the pool.
 */
#include "daemon/jobs/eval_watcher.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "checkpoint/model_dir.h"
#include "daemon/jobs/job_list.h"
#include "daemon/jobs/runner.h"
#include "eval/continuous_eval.h"

enum {
    RESCAN_MS = 1000,
    SOON_MS = 10, /* lets a burst of file system events share one scan */
};

struct directory_scan {
    uv_work_t work;
    bool ok;
    struct backlog backlog;
    struct error error;
};

struct eval_watcher {
    struct job *job;
    struct continuous_eval *eval;
    struct continuous_eval *retired; /* from before a rewind, until the next scan frees it */
    bool recalled;                   /* `eval` has been told the job's best */
    uv_timer_t timer;
    uv_fs_event_t model_dir, checkpoints;
    int open_handles;

    struct directory_scan scan; /* the pool's while `busy`, as are `eval` and `retired` */
    bool busy;
    bool due;      /* it is time for another scan */
    bool outdated; /* nothing may be decided without another */
    struct backlog backlog;
    double scanned_at, quiet_since;
    bool loaded;
    bool ending; /* it needs a thread for continuous_eval_finish */
    const char *ending_reason;

    int64_t trainer;    /* the number of the job that trains there, or 0 */
    bool held;          /* the trainer may be about to remove checkpoints */
    uint64_t rewind_to; /* the step at which a trainer has begun, until that is dealt with */
};

/* The job's `kind_state`, which lasts from one attempt to the next. */
struct eval_state {
    struct steps accounted; /* the checkpoints that the store has as scored or skipped */
    uint64_t lost_rewind;   /* the step of a withdrawal of scores that was lost, or NO_REWIND */
    struct eval_watcher *watcher; /* while the job is running */
};

static struct eval_state *state_of(const struct job *job) {
    return job->kind_state;
}

/* Scanning */

static void on_timer(uv_timer_t *timer) {
    struct eval_watcher *watcher = timer->data;
    watcher->due = true;
    uv_async_send(&watcher->job->services->review);
}

static void scan_within(struct eval_watcher *watcher, uint64_t delay_ms) {
    uv_timer_t *timer = &watcher->timer;
    if (!uv_is_active((uv_handle_t *)timer) || uv_timer_get_due_in(timer) > delay_ms)
        uv_timer_start(timer, on_timer, delay_ms, 0);
}

static void on_file_event(uv_fs_event_t *handle, const char *name, int events, int status) {
    (void)name, (void)events, (void)status;
    scan_within(handle->data, SOON_MS);
}

static struct path checkpoints_folder(const struct eval_watcher *watcher) {
    return path_format("%s/" CHECKPOINTS_FOLDER, runner_setup(watcher->job->runner)->model_dir);
}

/* Done before every scan, because a watch goes quiet when its folder is replaced. While the model
 * directory is missing, its nearest ancestor stands in. A failure only costs promptness. */
static void renew_watches(struct eval_watcher *watcher) {
    struct path folder = path_format("%s", runner_setup(watcher->job->runner)->model_dir);
    uv_fs_event_stop(&watcher->checkpoints);
    (void)uv_fs_event_start(&watcher->checkpoints, on_file_event, checkpoints_folder(watcher).text,
                            0);
    uv_fs_event_stop(&watcher->model_dir);
    for (char *end = strchr(folder.text, '\0'); end; end = strrchr(folder.text, '/')) {
        *end = '\0';
        if (uv_fs_event_start(&watcher->model_dir, on_file_event, folder.text, 0) != UV_ENOENT)
            break;
    }
}

static void run_scan(uv_work_t *work) {
    struct eval_watcher *watcher = work->data;
    struct directory_scan *scan = &watcher->scan;
    continuous_eval_free(watcher->retired);
    watcher->retired = NULL;
    scan->ok = continuous_eval_scan(watcher->eval, &scan->backlog, &scan->error);
}

static void on_scanned(uv_work_t *work, int status) {
    (void)status;
    struct eval_watcher *watcher = work->data;
    watcher->busy = false;
    struct directory_scan *scan = &watcher->scan;
    if (scan->ok) {
        watcher->backlog = scan->backlog;
        watcher->loaded = scan->backlog.loaded;
    } else {
        job_fail(watcher->job, &scan->error);
    }
    scan_within(watcher, (uint64_t)(scan->backlog.rescan_seconds * 1000));
    uv_async_send(&watcher->job->services->review);
}

/* libuv sets a watch on the loop, and that looks up the path. With the pool looking first, a file
 * system that has stopped answering holds up the pool instead. */
static void run_probe(uv_work_t *work) {
    const struct eval_watcher *watcher = work->data;
    (void)file_exists(checkpoints_folder(watcher).text);
}

static void on_probed(uv_work_t *work, int status) {
    (void)status;
    struct eval_watcher *watcher = work->data;
    if (!watcher->job->spec.watches) /* another trainer's folder is only polled */
        renew_watches(watcher);
    uv_queue_work(work->loop, work, run_scan, on_scanned);
}

/* The store has now been through any withdrawal, so the job's results are those that remain. */
static void on_barrier(const struct write *write, const struct error *error) {
    (void)error; /* a barrier stores nothing */
    struct eval_watcher *watcher = write->context;
    const json_t *results = watcher->job->record.results;
    continuous_eval_recall(watcher->eval, json_object_size(json_object_get(results, "metrics")) > 0,
                           json_object_get(results, "best"));
    watcher->recalled = true;
    uv_queue_work(watcher->timer.loop, &watcher->scan.work, run_probe, on_probed);
}

static void start_scan(struct eval_watcher *watcher) {
    watcher->busy = true;
    watcher->job->control.stop = watcher->held; /* which keeps a scan from writing there */
    watcher->due = watcher->outdated = watcher->ending = false;
    watcher->scanned_at = clock_monotonic();
    if (watcher->recalled)
        uv_queue_work(watcher->timer.loop, &watcher->scan.work, run_probe, on_probed);
    else
        store_post(watcher->job->services->store,
                   write_new((struct write){
                       .type = WRITE_BARRIER, .on_done = on_barrier, .context = watcher}));
}

/* Rewinding */

static bool renew_eval(struct eval_watcher *watcher, struct error *error) {
    struct job *job = watcher->job;
    const struct steps *accounted = &state_of(job)->accounted;
    assert(!watcher->retired);
    watcher->retired = watcher->eval;
    watcher->eval = continuous_eval_new(runner_setup(runner_of(job)), error);
    for (size_t i = 0; watcher->eval && i < accounted->count; i++)
        continuous_eval_account(watcher->eval, accounted->items[i]);
    watcher->backlog = (struct backlog){0};
    watcher->recalled = false;
    watcher->outdated = true;
    return watcher->eval != NULL;
}

/* A trainer that begins at some step will write all later checkpoints anew, so any scores past it
 * belong to a run that is gone. The store has noted that with the trainer's event, and is told even
 * if there are none. */
static void withdraw_scores(struct job *job, uint64_t step) {
    struct steps *accounted = &state_of(job)->accounted;
    struct steps kept = {0};
    for (size_t i = 0; i < accounted->count; i++)
        if (accounted->items[i] <= step)
            steps_add(&kept, accounted->items[i]);
    runner_withdraw(runner_of(job), (int64_t)step);
    free(accounted->items);
    *accounted = kept;
}

static bool rewind_scores(struct eval_watcher *watcher, struct error *error) {
    withdraw_scores(watcher->job, watcher->rewind_to);
    watcher->rewind_to = NO_REWIND;
    return renew_eval(watcher, error);
}

/* Deciding what to do */

static void note_trainer(struct eval_watcher *watcher, const struct job *trainer) {
    struct job *job = watcher->job;
    if (trainer && trainer->presence == JOB_IN_STORE && !job->record.saw_trainer) {
        job->record.saw_trainer = true;
        job_save(job);
    }
    if (trainer || watcher->trainer || watcher->backlog.locked || watcher->backlog.ready ||
        watcher->backlog.failing)
        watcher->quiet_since = clock_monotonic();

    int64_t number = trainer ? trainer->record.number : 0;
    bool held = trainer && !trainer->begun && trainer->spec.if_exists == IF_EXISTS_REPLACE &&
                trainer->record.step == 0;
    watcher->outdated |= number != watcher->trainer || held != watcher->held;
    watcher->trainer = number;
    watcher->held = held;
}

static bool is_ready(const struct eval_watcher *watcher) {
    return (watcher->backlog.ready || watcher->ending) && !watcher->busy && !watcher->outdated &&
           !watcher->held;
}

static void end(struct eval_watcher *watcher, const char *reason) {
    watcher->ending = continuous_eval_needs_finish(watcher->eval);
    watcher->ending_reason = reason;
    if (!watcher->ending)
        job_become(watcher->job, JOB_SUCCEEDED, reason);
}

/* Ends the job if the last scan says that no more checkpoints will come. Otherwise it brings the
 * next scan forward if that is about to change. */
static void consider_ending(struct eval_watcher *watcher) {
    const struct backlog *backlog = &watcher->backlog;
    const struct eval_outlook outlook = {
        .expects_more = watcher->trainer != 0,
        .trainer_stopped = watcher->job->record.saw_trainer,
        .quiet_seconds = watcher->scanned_at - watcher->quiet_since,
    };
    struct eval_ending ending = continuous_eval_ending(watcher->eval, backlog, outlook);
    /* The marker is written last, so the lock is about to go, and that raises no event. */
    bool unlocks_soon = backlog->locked && backlog->completed && !backlog->failing;
    if (ending.due)
        end(watcher, ending.reason);
    else if (unlocks_soon && !outlook.expects_more && !watcher->job->spec.watches)
        scan_within(watcher, RESCAN_MS / 10);
    else if (ending.seconds_left * 1000 < RESCAN_MS)
        scan_within(watcher, (uint64_t)(ending.seconds_left * 1000) + SOON_MS);
}

static void review(struct job *job, const struct job_list *jobs) {
    struct eval_watcher *watcher = state_of(job)->watcher;
    note_trainer(watcher, job_list_find_trainer(jobs, job->record.model_dir));
    if (watcher->held)
        job->control.stop = true;
    if (watcher->busy || runner_busy(job->runner))
        return;

    struct error error;
    if (watcher->rewind_to != NO_REWIND && !rewind_scores(watcher, &error)) {
        job_fail(job, &error);
        return;
    }
    if (is_ready(watcher))
        return;
    if (!watcher->outdated)
        consider_ending(watcher);
    if (!job_done(job) && !is_ready(watcher) && (watcher->due || watcher->outdated))
        start_scan(watcher);
}

static struct job_activity activity(const struct job *job) {
    const struct eval_watcher *watcher = state_of(job)->watcher;
    if (!watcher)
        return (struct job_activity){0};
    return (struct job_activity){.started = true,
                                 .busy = watcher->busy,
                                 .ready = is_ready(watcher),
                                 .loaded = watcher->loaded};
}

static void on_trainer_event(struct job *job, const struct event *event) {
    struct eval_watcher *watcher = state_of(job)->watcher;
    if (!watcher) {
        if (event->type == EVENT_TRAIN_BEGIN)
            withdraw_scores(job, event->step);
        return;
    }
    if (event->type == EVENT_TRAIN_BEGIN && event->step < watcher->rewind_to) {
        watcher->rewind_to = event->step;
        job->control.stop = true; /* before it reaches the trainer's own checkpoints */
    }
    watcher->due = true;
}

static uint64_t first_needed_step(const struct job *job) {
    const struct eval_watcher *watcher = state_of(job)->watcher;
    bool known = watcher && !watcher->held && watcher->rewind_to == NO_REWIND;
    return known && watcher->backlog.next_step > 1 ? watcher->backlog.next_step : 1;
}

/* Scoring and unloading */

/* These two run on the job's thread. */
static bool score(void *context, struct run_result *result, struct error *error) {
    (void)result;
    const struct eval_watcher *watcher = context;
    return continuous_eval_work(watcher->eval, error);
}

static bool score_last(void *context, struct run_result *result, struct error *error) {
    const struct eval_watcher *watcher = context;
    *result = (struct run_result){.reason = watcher->ending_reason,
                                  .post_eval = continuous_eval_finish(watcher->eval, error)};
    return result->post_eval != NULL;
}

static bool start_scoring(struct job *job, struct error *error) {
    struct eval_watcher *watcher = state_of(job)->watcher;
    watcher->outdated = watcher->loaded = true;
    return runner_start(job->runner, watcher->ending ? score_last : score, watcher, error);
}

static void run_unload(uv_work_t *work) {
    const struct eval_watcher *watcher = work->data;
    continuous_eval_unload(watcher->eval);
}

static void on_unloaded(uv_work_t *work, int status) {
    (void)status;
    struct eval_watcher *watcher = work->data;
    watcher->busy = watcher->loaded = false;
    uv_async_send(&watcher->job->services->review);
}

static void start_unloading(struct job *job) {
    struct eval_watcher *watcher = state_of(job)->watcher;
    if (watcher->busy)
        return;
    watcher->busy = true;
    uv_queue_work(watcher->timer.loop, &watcher->scan.work, run_unload, on_unloaded);
}

/* Starting and stopping */

static bool start_watching(struct job *job, struct error *error) {
    struct eval_state *state = state_of(job);
    uv_async_send(&job->services->review); /* to make the first scan, or to drop a failed job */
    struct eval_watcher *watcher = memory_new(1, sizeof *watcher);
    watcher->job = job;
    watcher->rewind_to = state->lost_rewind;
    state->lost_rewind = NO_REWIND;
    watcher->quiet_since = clock_monotonic();
    if (!renew_eval(watcher, error)) {
        free(watcher);
        return false;
    }
    uv_loop_t *loop = job->services->review.loop;
    uv_timer_init(loop, &watcher->timer);
    uv_fs_event_init(loop, &watcher->model_dir);
    uv_fs_event_init(loop, &watcher->checkpoints);
    watcher->open_handles = 3;
    watcher->timer.data = watcher->model_dir.data = watcher->checkpoints.data = watcher;
    watcher->scan.work.data = watcher;
    state->watcher = watcher;
    return true;
}

/* The job may be gone by now. */
static void run_free(uv_work_t *work) {
    const struct eval_watcher *watcher = work->data;
    continuous_eval_free(watcher->retired);
    continuous_eval_free(watcher->eval);
}

static void on_freed(uv_work_t *work, int status) {
    (void)status;
    free(work->data);
}

static void on_closed(uv_handle_t *handle) {
    struct eval_watcher *watcher = handle->data;
    if (--watcher->open_handles == 0)
        uv_queue_work(handle->loop, &watcher->scan.work, run_free, on_freed);
}

static void stop_watching(struct job *job) {
    struct eval_watcher *watcher = state_of(job)->watcher;
    assert(!watcher->busy && !runner_busy(job->runner));
    if (!job_done(job) && watcher->rewind_to != NO_REWIND)
        withdraw_scores(job, watcher->rewind_to);
    state_of(job)->watcher = NULL;
    uv_close((uv_handle_t *)&watcher->timer, on_closed);
    uv_close((uv_handle_t *)&watcher->model_dir, on_closed);
    uv_close((uv_handle_t *)&watcher->checkpoints, on_closed);
}

/* The state that outlasts an attempt */

static void init_state(struct job *job) {
    struct eval_state *state = memory_new(1, sizeof *state);
    state->lost_rewind = NO_REWIND;
    job->kind_state = state;
}

static void free_state(struct job *job) {
    struct eval_state *state = state_of(job);
    free(state->accounted.items);
    free(state);
}

static void recover(struct job *job, struct database *database) {
    read_accounted(database, job->record.number, &state_of(job)->accounted);
    uint64_t rewind_to = read_rewind(database, job->record.number);
    if (rewind_to != NO_REWIND && !job_done(job))
        withdraw_scores(job, rewind_to);
}

static void on_stored(struct job *job, const struct write *write, const struct error *error) {
    struct eval_state *state = state_of(job);
    if (!error && write->type == WRITE_ACCOUNT)
        steps_add(&state->accounted, write->event.step);
    if (error && write->type == WRITE_WITHDRAWAL &&
        (uint64_t)write->withdrawal.after_step < state->lost_rewind)
        state->lost_rewind = (uint64_t)write->withdrawal.after_step;
}

static const struct intermittent_ops watching = {
    .activity = activity,
    .review = review,
    .work = start_scoring,
    .unload = start_unloading,
    .stop = stop_watching,
};

const struct job_kind continuous_eval_kind = {
    .resumption = RESUME_FROM_COMMIT,
    .start = start_watching,
    .intermittent = &watching,
    .init = init_state,
    .done = free_state,
    .recover = recover,
    .on_stored = on_stored,
    .on_trainer_event = on_trainer_event,
    .first_needed_step = first_needed_step,
};

const struct job_kind foreign_eval_kind = {
    .saves = true,
    .resumption = RESUME_FROM_COMMIT,
    .start = start_watching,
    .intermittent = &watching,
    .init = init_state,
    .done = free_state,
    .recover = recover,
    .on_stored = on_stored,
};
