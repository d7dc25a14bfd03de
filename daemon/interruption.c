/* The causes that stop a job, in order of weight. */
#include "daemon/interruption.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "daemon/log.h"

enum {
    ROOM_SAVES = 2, /* a checkpoint and an export */
    ROOM_MARGIN_BYTES = 256 << 10,
    BACK_OFF_DOUBLINGS = 6,
};

static const double back_off_seconds = 0.5;
/* After an attempt this long, the workers that were lost before it are forgiven. */
static const double long_run_seconds = 3600;

/* It counts only if the job was meant to go on. */
static void lose_worker(struct job *job, const struct error *error) {
    if (clock_monotonic() - job->running_since > long_run_seconds)
        job->worker_losses = 0;
    if (!interruption_is_due(job, job->control.stop) &&
        ++job->worker_losses > job->host->cluster->restarts) {
        job_fail(job, error);
        return;
    }
    log_warning("job %s: %s", job->record.id, error->message);
    job->interruption = INTERRUPTED_BY_LOST_WORKER;
}

void interruption_conclude(struct job *job, const struct outcome *outcome) {
    bool continuous = job->spec.mode == MODE_CONTINUOUS_EVAL; /* its thread ends many times */
    if (outcome->ok) {
        if (!outcome->result.post_eval)
            return;
        json_object_set_new(job->record.results, "post_eval", outcome->result.post_eval);
        job_become(job, JOB_SUCCEEDED, outcome->result.reason);
    } else if (outcome->error.code == ERROR_DISK_FULL) {
        job->interruption = INTERRUPTED_BY_FULL_DISK;
    } else if (outcome->error.code == ERROR_WORKER_LOST) {
        lose_worker(job, &outcome->error);
    } else if (outcome->error.code != ERROR_STOPPED) {
        job_fail(job, &outcome->error);
    } else if (!continuous && job->interruption == UNINTERRUPTED) {
        job->interruption = INTERRUPTED_FOR_NOTHING;
    }
}

static bool lacks_room(const struct job *job) {
    return job->interruption == INTERRUPTED_BY_FULL_DISK || disk_is_short(job->host->disk);
}

bool interruption_is_due(const struct job *job, bool restarting) {
    const struct job_status *status = &job->record.status;
    return status->cancel_requested || status->pause_requested ||
           (status->state == JOB_RUNNING && (restarting || job->interruption != UNINTERRUPTED ||
                                             lacks_room(job) || job_out_of_time(job)));
}

static void time_out(struct job *job) {
    struct error error;
    error_set(&error, ERROR_STOPPED, "the job has run for its %g seconds",
              job->spec.timeout_seconds);
    error_locate(&error, "", "timeout_seconds");
    if (mode_trains(job->spec.mode))
        error_set_hint(&error, "to go on, submit it with its model_dir and if_exists \"resume\"");
    job_fail_as(job, "timeout", &error);
}

void interruption_apply(struct job *job, bool restarting) {
    struct job_status *status = &job->record.status;
    if (status->cancel_requested) {
        job_become(job, JOB_CANCELLED, NULL);
    } else if (job_out_of_time(job)) {
        time_out(job);
    } else if (status->pause_requested) {
        job_become(job, JOB_PAUSED, NULL);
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
    } else {
        job_become(job, JOB_QUEUED,
                   job->interruption == INTERRUPTED_BY_PRIORITY ? PREEMPTED : NULL);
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
    size_t needed = size_add(size_mul(job->control.save_bytes, ROOM_SAVES), ROOM_MARGIN_BYTES);
    return clock_monotonic() >= job->wanted_room_at + delay && !disk_is_short(job->host->disk) &&
           disk_room_bytes(job->host->disk) >= needed;
}
