/* When a job has several causes to stop, interruption_apply picks the one that counts. */
#include "daemon/jobs/interruption.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "daemon/host/log.h"

enum {
    ROOM_SAVES = 2, /* a checkpoint and an export */
    ROOM_MARGIN_BYTES = 256 << 10,
    BACK_OFF_DOUBLINGS = 6,
    FUTILE_ATTEMPTS_MAX = 3,
};

static const double back_off_seconds = 0.5;
/* Cache entries that fall out of use can be replaced, which the free room does not show. So after
 * this long the job is tried anyway. */
static const double cache_retry_seconds = 600;
/* After this much run time without a loss, the workers that were lost before it are forgiven. */
static const double long_run_seconds = 3600;

static double attempt_seconds(const struct job *job) {
    return clock_monotonic() - job->running_since;
}

size_t interruption_worker_losses(const struct job *job) {
    const json_t *losses = json_object_get(job->record.results, WORKER_LOSSES);
    double since = job->record.run_seconds + attempt_seconds(job) -
                   json_number_value(json_object_get(losses, "run_seconds"));
    return since > long_run_seconds ? 0
                                    : (size_t)json_integer_value(json_object_get(losses, "count"));
}

/* The count is stored with the change of state that follows. */
static size_t count_worker_loss(struct job *job) {
    size_t count = interruption_worker_losses(job) + 1;
    json_object_set_new(job->record.results, WORKER_LOSSES,
                        json_pack("{s:o, s:f}", "count", json_size(count), "run_seconds",
                                  job->record.run_seconds + attempt_seconds(job)));
    return count;
}

/* A loss counts against the job only if the job was not about to stop anyway. */
static void lose_worker(struct job *job, const struct error *error) {
    if (!interruption_is_due(job, job->control.stop) &&
        count_worker_loss(job) > job->services->cluster->restarts) {
        job_fail(job, error);
        return;
    }
    log_warning("job %s: %s", job->record.id, error->message);
    job->interruption = INTERRUPTED_BY_LOST_WORKER;
    job->failed_devices |= job->devices;
}

/* Another program has taken the memory that the scheduler gave the job. */
static bool found_device_full(const struct job *job, const struct error *error) {
    return job->devices && error->code == ERROR_NO_MEMORY && strcmp(error->param, "device") == 0;
}

static size_t saves_room_bytes(const struct job *job) {
    return size_add(size_mul(job->control.save_bytes, ROOM_SAVES), ROOM_MARGIN_BYTES);
}

/* An error tells the room for one file of the cache. If the job had that much and still fails, it
 * needs several at once, and so more than it had. */
static void meet_full_disk(struct job *job, const struct error *error) {
    uint64_t had = job->room_bytes ? disk_room(job->services->disk).state_bytes : 0;
    bool had_enough = error->room_bytes && error->room_bytes <= had;
    job->room_bytes = had_enough ? size_add(had, ROOM_MARGIN_BYTES) : error->room_bytes;
    job->interruption = INTERRUPTED_BY_FULL_DISK;
    log_warning("job %s: %s", job->record.id, error->message);

    size_t needed = job->room_bytes ? job->room_bytes : saves_room_bytes(job);
    job_warn_of(job,
                "the job was paused by a full disk or quota: it needs at least %.1f MiB free %s",
                ceil((double)needed / 0x1p20 * 10) / 10,
                job->room_bytes ? "in the state folder, to cache its data" : "for its saves");
}

/* Takes `published`. */
static void take_published(struct job *job, json_t *published) {
    const char *reason = json_string_value(json_object_get(published, "reason"));
    if (reason)
        job_warn_of(job, "publish: the result has not become the model \"%s\", since %s",
                    job->spec.publish.model, reason);
    json_object_set_new(job->record.results, "published", published);
}

void interruption_conclude(struct job *job, const struct runner_result *result) {
    if (result->ok || result->error.code != ERROR_DISK_FULL)
        job->room_bytes = 0;
    if (result->ok) {
        if (!result->run.post_eval)
            return;
        json_object_set_new(job->record.results, "post_eval", result->run.post_eval);
        if (result->published)
            take_published(job, result->published);
        job_become(job, JOB_SUCCEEDED, result->run.reason);
    } else if (result->error.code == ERROR_DISK_FULL) {
        meet_full_disk(job, &result->error);
    } else if (result->error.code == ERROR_WORKER_LOST || found_device_full(job, &result->error)) {
        lose_worker(job, &result->error);
    } else if (result->error.code != ERROR_STOPPED) {
        job_fail(job, &result->error);
    } else if (!job->kind->intermittent && job->interruption == UNINTERRUPTED) {
        /* Only an intermittent job stays running when its thread has stopped. */
        job->interruption = INTERRUPTED_WITHOUT_CAUSE;
    }
}

static bool lacks_room(const struct job *job) {
    return job->interruption == INTERRUPTED_BY_FULL_DISK || disk_is_short(job->services->disk);
}

/* The reason with which each order keeps a child paused. */
static const char *const hold_reasons[] = {
    [ORDER_WAIT] = "waiting_for_trials", [ORDER_PAUSE] = "sweep_paused", [ORDER_PRUNE] = NULL};

static bool is_held_for(const struct job *job, enum parent_order order) {
    return job->record.status.state == JOB_PAUSED &&
           strcmp(job->record.status.reason, hold_reasons[order]) == 0;
}

static bool is_held(const struct job *job) {
    return is_held_for(job, ORDER_WAIT) || is_held_for(job, ORDER_PAUSE);
}

/* A child that is paused for a cause of its own stays so. */
static bool has_order_to_obey(const struct job *job) {
    if (!hold_reasons[job->order])
        return job->order == ORDER_PRUNE;
    return job->record.status.state != JOB_PAUSED ||
           (is_held(job) && !is_held_for(job, job->order));
}

void interruption_give_order(struct job *job, enum parent_order order) {
    job->order = order;
    if (order == ORDER_NONE && is_held(job) && !job->record.status.pause_requested)
        job_resume(job);
}

bool interruption_is_due(const struct job *job, bool restarting) {
    const struct job_status *status = &job->record.status;
    return status->cancel_requested || status->pause_requested || has_order_to_obey(job) ||
           (status->state == JOB_RUNNING && (restarting || job->interruption != UNINTERRUPTED ||
                                             lacks_room(job) || job_out_of_time(job)));
}

static void time_out(struct job *job) {
    struct error error;
    error_set(&error, ERROR_STOPPED, "the job has run for its %g seconds",
              job->spec.timeout_seconds);
    error_locate(&error, "", "timeout_seconds");
    if (job->kind->timeout_hint)
        error_set_hint(&error, "%s", job->kind->timeout_hint);
    job_fail_as(job, "timeout", &error);
}

/* A step that outlasts each attempt would be abandoned for ever. So a job that keeps being
 * preempted where it was before gets twice as long each time. */
static void preempt(struct job *job) {
    uint64_t step = job->control.step;
    job->futile_attempts = step > job->preempted_step ? 0 : job->futile_attempts + 1;
    job->preempted_step = step;
    job->min_run_seconds =
        job->futile_attempts < FUTILE_ATTEMPTS_MAX ? 0 : 2 * attempt_seconds(job);
    job_become(job, JOB_QUEUED, PREEMPTED);
}

void interruption_apply(struct job *job, bool restarting) {
    struct job_status *status = &job->record.status;
    if (status->cancel_requested) {
        job_become(job, JOB_CANCELLED, NULL);
    } else if (job->order == ORDER_PRUNE) {
        job_become(job, JOB_SUCCEEDED, "pruned");
    } else if (job_out_of_time(job)) {
        time_out(job);
    } else if (status->pause_requested) {
        job_become(job, JOB_PAUSED, NULL);
    } else if (has_order_to_obey(job)) {
        job_become(job, JOB_PAUSED, hold_reasons[job->order]);
    } else if (lacks_room(job)) {
        job->wanted_room_at = clock_monotonic();
        job->room_tries++;
        job_become(job, JOB_PAUSED, DISK_FULL);
    } else if (restarting) {
        status->attempt++;
        job_become(job, JOB_QUEUED, DAEMON_RESTART);
    } else if (job->interruption == INTERRUPTED_BY_LOST_WORKER) {
        status->attempt++;
        job_become(job, JOB_QUEUED, WORKER_LOST);
    } else if (job->interruption == INTERRUPTED_BY_PRIORITY) {
        preempt(job);
    } else {
        job_become(job, JOB_QUEUED, NULL);
    }
}

bool interruption_awaits_room(const struct job *job) {
    const struct job_status *status = &job->record.status;
    return status->state == JOB_PAUSED && strcmp(status->reason, DISK_FULL) == 0 &&
           !status->pause_requested && !status->cancel_requested;
}

/* A quota does not show in the room that a file system reports, so each try waits longer. */
bool interruption_has_room(const struct job *job) {
    double delay = back_off_seconds * (double)(1U << size_min(job->room_tries, BACK_OFF_DOUBLINGS));
    double waited = clock_monotonic() - job->wanted_room_at;
    struct disk_room room = disk_room(job->services->disk);
    return waited >= delay && !disk_is_short(job->services->disk) &&
           room.runs_bytes >= saves_room_bytes(job) &&
           (room.state_bytes >= job->room_bytes || waited >= cache_retry_seconds);
}
