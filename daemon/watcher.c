/* Continuous evaluation on the loop.
 *
 * A scan of the directory, on libuv's pool, is the only source of truth. One is made every second;
 * file system events and a trainer's own events merely bring it forward, since the former are lost
 * on overflow and never come from another host. Scans and scoring take turns with the evaluator. */
#include "daemon/watcher.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "daemon/runner.h"
#include "train/evaluator.h"
#include "train/model_dir.h"

enum {
    RESCAN_MS = 1000,
    SOON_MS = 10, /* lets a burst of file system events share one scan */
};

struct scan {
    uv_work_t work;
    bool ok;
    struct backlog backlog;
    struct error error;
};

struct watcher {
    struct job *job;
    struct evaluator *evaluator;
    uv_timer_t timer;
    uv_fs_event_t model_dir, checkpoints;
    int open_handles;

    struct scan scan; /* the pool's while `scanning` */
    bool scanning;
    bool due;      /* it is time for another scan */
    bool outdated; /* nothing may be decided without another */
    struct backlog backlog;
    double scanned_at, quiet_since;
    size_t memory_bytes;
    bool loaded;
    bool ending; /* it needs a thread for one last evaluation */
    const char *ending_reason;

    int64_t trainer;    /* its number, or 0 */
    bool held;          /* the trainer may be about to remove checkpoints */
    uint64_t rewind_to; /* the step at which a trainer has begun, until that is dealt with */
};

static void on_timer(uv_timer_t *timer) {
    struct watcher *watcher = timer->data;
    watcher->due = true;
    uv_async_send(&watcher->job->host->review);
}

static void scan_within(struct watcher *watcher, uint64_t delay_ms) {
    uv_timer_t *timer = &watcher->timer;
    if (!uv_is_active((uv_handle_t *)timer) || uv_timer_get_due_in(timer) > delay_ms)
        uv_timer_start(timer, on_timer, delay_ms, 0);
}

static void on_file_event(uv_fs_event_t *handle, const char *name, int events, int status) {
    (void)name, (void)events, (void)status;
    scan_within(handle->data, SOON_MS);
}

static struct path checkpoints_folder(const struct watcher *watcher) {
    return path_format("%s/" CHECKPOINTS_FOLDER, runner_setup(watcher->job->runner)->model_dir);
}

/* Done before every scan, because a watch goes quiet when its folder is replaced. While the model
 * directory is missing, its nearest ancestor stands in. A failure only costs promptness. */
static void renew_watches(struct watcher *watcher) {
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
    struct watcher *watcher = work->data;
    struct scan *scan = &watcher->scan;
    scan->ok = evaluator_scan(watcher->evaluator, &scan->backlog, &scan->error);
}

static void on_scanned(uv_work_t *work, int status) {
    (void)status;
    struct watcher *watcher = work->data;
    watcher->scanning = false;
    struct scan *scan = &watcher->scan;
    if (scan->ok &&
        budget_check_memory(watcher->job->host->budget, scan->backlog.memory_bytes, &scan->error)) {
        watcher->backlog = scan->backlog;
        if (scan->backlog.ready)
            watcher->memory_bytes = scan->backlog.memory_bytes;
    } else {
        job_fail(watcher->job, &scan->error);
    }
    scan_within(watcher, RESCAN_MS);
    uv_async_send(&watcher->job->host->review);
}

/* libuv sets a watch on the loop, and that looks up the path. With the pool looking first, a file
 * system that has stopped answering holds up the pool instead. */
static void run_probe(uv_work_t *work) {
    const struct watcher *watcher = work->data;
    (void)file_exists(checkpoints_folder(watcher).text);
}

static void on_probed(uv_work_t *work, int status) {
    (void)status;
    renew_watches(work->data);
    uv_queue_work(work->loop, work, run_scan, on_scanned);
}

static void start_scan(struct watcher *watcher) {
    watcher->scanning = true;
    watcher->job->control.stop = watcher->held; /* a scan plans, and heeds it */
    watcher->due = watcher->outdated = watcher->ending = false;
    watcher->scanned_at = clock_monotonic();
    uv_queue_work(watcher->timer.loop, &watcher->scan.work, run_probe, on_probed);
}

static bool renew_evaluator(struct watcher *watcher, struct error *error) {
    struct job *job = watcher->job;
    evaluator_free(watcher->evaluator);
    watcher->evaluator = evaluator_new(runner_setup(runner_of(job)), error);
    for (size_t i = 0; watcher->evaluator && i < job->accounted.count; i++)
        evaluator_account(watcher->evaluator, job->accounted.items[i]);
    watcher->backlog = (struct backlog){0};
    watcher->loaded = false;
    watcher->outdated = true;
    return watcher->evaluator != NULL;
}

/* A trainer that begins at some step will write all later checkpoints anew, so any scores past it
 * belong to a run that is gone. The store has noted that with the trainer's event, and is told even
 * if there are none. */
void watcher_rewind(struct job *job, uint64_t step) {
    struct steps kept = {0};
    for (size_t i = 0; i < job->accounted.count; i++)
        if (job->accounted.items[i] <= step)
            steps_add(&kept, job->accounted.items[i]);
    runner_withdraw(runner_of(job), (int64_t)step);
    free(job->accounted.items);
    job->accounted = kept;
}

static bool rewind_scores(struct watcher *watcher, struct error *error) {
    watcher_rewind(watcher->job, watcher->rewind_to);
    watcher->rewind_to = NO_REWIND;
    return renew_evaluator(watcher, error);
}

static void note_trainer(struct watcher *watcher, const struct job *trainer) {
    struct job *job = watcher->job;
    if (trainer && trainer->admission == ADMITTED && !job->record.saw_trainer) {
        job->record.saw_trainer = true;
        job_save(job);
    }
    if (trainer || watcher->trainer || watcher->backlog.locked || watcher->backlog.ready)
        watcher->quiet_since = clock_monotonic();

    int64_t number = trainer ? trainer->record.number : 0;
    bool held = trainer && !trainer->begun && trainer->spec.if_exists == IF_EXISTS_REPLACE &&
                trainer->record.step == 0;
    watcher->outdated |= number != watcher->trainer || held != watcher->held;
    watcher->trainer = number;
    watcher->held = held;
}

static void end(struct watcher *watcher, const char *reason) {
    watcher->ending = evaluator_wants_post_eval(watcher->evaluator);
    watcher->ending_reason = reason;
    if (!watcher->ending)
        job_become(watcher->job, JOB_SUCCEEDED, reason);
}

/* Ends the job if the last scan says that no more checkpoints will come. */
static void consider_ending(struct watcher *watcher) {
    struct job *job = watcher->job;
    const struct backlog *backlog = &watcher->backlog;
    if (watcher->trainer)
        return;
    if (backlog->locked) {
        /* The marker is written last, so the lock is about to go, and that raises no event. */
        if (backlog->completed)
            scan_within(watcher, RESCAN_MS / 10);
        return;
    }

    double timeout = evaluator_timeout_seconds(watcher->evaluator);
    double left = timeout < 0 ? INFINITY : watcher->quiet_since + timeout - watcher->scanned_at;
    if (backlog->unaccounted == 0 && backlog->completed)
        end(watcher, NULL);
    else if (backlog->unaccounted == 0 && job->record.saw_trainer) /* it left no marker */
        end(watcher, "trainer_stopped");
    else if (left <= 0)
        end(watcher, "timeout");
    else if (left * 1000 < RESCAN_MS)
        scan_within(watcher, (uint64_t)(left * 1000) + SOON_MS);
}

void watcher_review(struct watcher *watcher, const struct job *trainer) {
    struct job *job = watcher->job;
    note_trainer(watcher, trainer);
    if (watcher->held)
        job->control.stop = true;
    if (watcher->scanning || runner_busy(job->runner))
        return;

    struct error error;
    if (watcher->rewind_to != NO_REWIND && !rewind_scores(watcher, &error)) {
        job_fail(job, &error);
        return;
    }
    if (watcher_ready(watcher)) {
        /* The budget may have shrunk since the scan, and the whole queue waits behind it. */
        if (!budget_check_memory(job->host->budget, watcher->memory_bytes, &error))
            job_fail(job, &error);
        return;
    }
    if (!watcher->outdated)
        consider_ending(watcher);
    if (!job_done(job) && !watcher_ready(watcher) && (watcher->due || watcher->outdated))
        start_scan(watcher);
}

void watcher_hear(struct watcher *watcher, const struct event *event) {
    if (event->type == EVENT_TRAIN_BEGIN && event->step < watcher->rewind_to) {
        watcher->rewind_to = event->step;
        watcher->job->control.stop = true; /* before it reaches the trainer's own checkpoints */
    }
    watcher->due = true;
}

bool watcher_busy(const struct watcher *watcher) {
    return watcher && watcher->scanning;
}

bool watcher_ready(const struct watcher *watcher) {
    return watcher && (watcher->backlog.ready || watcher->ending) && !watcher->scanning &&
           !watcher->outdated && !watcher->held;
}

/* These two run on the job's thread. */
static bool score(void *context, struct run_result *result, struct error *error) {
    (void)result;
    const struct watcher *watcher = context;
    return evaluator_work(watcher->evaluator, error);
}

static bool score_last(void *context, struct run_result *result, struct error *error) {
    const struct watcher *watcher = context;
    *result = (struct run_result){.reason = watcher->ending_reason,
                                  .post_eval = evaluator_post_eval(watcher->evaluator, error)};
    return result->post_eval != NULL;
}

bool watcher_work(struct watcher *watcher, struct error *error) {
    watcher->outdated = watcher->loaded = true;
    return runner_start(watcher->job->runner, watcher->ending ? score_last : score, watcher, error);
}

size_t watcher_memory_bytes(const struct watcher *watcher) {
    return watcher ? watcher->memory_bytes : 0;
}

bool watcher_loaded(const struct watcher *watcher) {
    return watcher && watcher->loaded;
}

void watcher_unload(struct watcher *watcher) {
    if (watcher->scanning)
        return;
    evaluator_unload(watcher->evaluator);
    watcher->loaded = false;
    uv_async_send(&watcher->job->host->review);
}

uint64_t watcher_next_step(const struct watcher *watcher) {
    bool known = watcher && !watcher->held && watcher->rewind_to == NO_REWIND;
    return known && watcher->backlog.next_step > 1 ? watcher->backlog.next_step : 1;
}

struct watcher *watcher_open(struct job *job, struct error *error) {
    struct watcher *watcher = memory_new(1, sizeof *watcher);
    watcher->job = job;
    watcher->rewind_to = job->lost_rewind;
    job->lost_rewind = NO_REWIND;
    watcher->quiet_since = clock_monotonic();
    if (!renew_evaluator(watcher, error)) {
        free(watcher);
        return NULL;
    }
    uv_loop_t *loop = job->host->review.loop;
    uv_timer_init(loop, &watcher->timer);
    uv_fs_event_init(loop, &watcher->model_dir);
    uv_fs_event_init(loop, &watcher->checkpoints);
    watcher->open_handles = 3;
    watcher->timer.data = watcher->model_dir.data = watcher->checkpoints.data = watcher;
    watcher->scan.work.data = watcher;
    return watcher;
}

static void on_closed(uv_handle_t *handle) {
    struct watcher *watcher = handle->data;
    if (--watcher->open_handles == 0)
        free(watcher);
}

void watcher_close(struct watcher *watcher) {
    if (!watcher)
        return;
    assert(!watcher->scanning && !runner_busy(watcher->job->runner));
    if (!job_done(watcher->job) && watcher->rewind_to != NO_REWIND)
        watcher_rewind(watcher->job, watcher->rewind_to);
    evaluator_free(watcher->evaluator);
    uv_close((uv_handle_t *)&watcher->timer, on_closed);
    uv_close((uv_handle_t *)&watcher->model_dir, on_closed);
    uv_close((uv_handle_t *)&watcher->checkpoints, on_closed);
}
