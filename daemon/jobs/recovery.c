/* Starting up. A job that was left running only goes back to the queue; its run then finds its own
 * newest save. Main thread, before the loop runs. */
#include "daemon/jobs/recovery.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "checkpoint/model_dir.h"
#include "daemon/files/pin.h"
#include "daemon/host/log.h"
#include "daemon/jobs/interruption.h"
#include "daemon/jobs/runner.h"

enum {
    CRASHES_MAX = 3,
    UNEXPLAINED_DEATHS_MAX = 3, /* from then on, jobs restart one at a time */
};

struct intake {
    struct job_list *jobs;
    struct job_host *host;
};

static void take_up(void *context, struct job_record *record) {
    const struct intake *intake = context;
    job_list_insert(intake->jobs, job_new(intake->host, record));
}

static void recall(struct job *job, struct database *database) {
    int64_t number = job->record.number;
    job->announced = (struct announced){
        .checkpoint = read_last_event_step(database, number, event_type_name(EVENT_CHECKPOINT)),
        .epoch_end = read_last_event_step(database, number, event_type_name(EVENT_EPOCH_END)),
    };
    job->record.has_saved |= job->announced.checkpoint > 0;
    if (job->kind->recover)
        job->kind->recover(job, database);
}

/* The run would do this itself, but the job may never run again. */
static void sweep_model_dir(const struct job *job) {
    struct path model_dir = path_format("%s/%s", job->host->roots->runs, job->record.model_dir);
    struct error taken;
    int lock_fd;
    if (file_exists(model_dir.text) && model_dir_lock(model_dir.text, &lock_fd, &taken)) {
        model_dir_sweep(model_dir.text);
        close(lock_fd);
    }
}

/* Returns whether that was one too many. */
static bool count_crash(struct job *job) {
    if (++job->record.crashes >= CRASHES_MAX)
        return true;
    job_save(job);
    return false;
}

static void blame(struct job *job, int signal) {
    log_error("job %s: the daemon died of a signal on its thread: %s", job->record.id,
              strsignal(signal));
    if (!count_crash(job))
        return;
    struct error error;
    error_set(&error, ERROR_IO, "the job has brought the daemon down %d times, the last with: %s",
              CRASHES_MAX, strsignal(signal));
    error_set_hint(&error, "this is a fault in traind or in the machine, not in the spec");
    job_fail_as(job, "crashed", &error);
}

static struct job *largest_running(const struct job_list *jobs) {
    struct job *largest = NULL;
    for (struct job *job = first_job(jobs); job; job = next_job(job))
        if (job->record.status.state == JOB_RUNNING &&
            (!largest || job->record.memory_bytes >= largest->record.memory_bytes))
            largest = job;
    return largest;
}

/* Jobs keep to the budget, so the machine has less than that to give, and would kill the daemon
 * again at every start. */
static void blame_for_memory(struct job *job) {
    log_error(
        "job %s: the daemon seems to have been killed for memory, and this was its largest job",
        job->record.id);
    if (!count_crash(job))
        return;
    struct error error;
    error_set(&error, ERROR_NO_MEMORY,
              "the daemon has died %d times while the job ran, the last when the machine ran out "
              "of memory; the job needs %.1f MiB",
              CRASHES_MAX, (double)job->record.memory_bytes / 0x1p20);
    error_set_hint(&error, "lower traind's --memory to what the machine or its cgroup can give");
    job_fail(job, &error);
}

static void restart(struct job *job, const struct death *death) {
    const struct job_status *status = &job->record.status;
    /* A state is stored a moment after it takes effect, so even a queued job may have written. */
    if (job->kind->trains)
        sweep_model_dir(job);
    if (!job_done(job) && strcmp(job->record.id, death->culprit) == 0)
        blame(job, death->signal);
    if (!job_done(job) && interruption_is_due(job, true))
        interruption_apply(job, true);
    if (!job_done(job) && job->kind->trains && !isnan(status->started_at))
        runner_keep_lock(runner_of(job));
    job->suspect = death->unexplained >= UNEXPLAINED_DEATHS_MAX && status->state == JOB_QUEUED &&
                   strcmp(status->reason, DAEMON_RESTART) == 0;
}

static bool is_held(void *jobs, const char *job_id) {
    return job_list_find(jobs, job_id) != NULL;
}

bool recovery_run(struct job_list *jobs, struct job_host *host, struct database *database,
                  const struct death *death, struct error *error) {
    read_unfinished_jobs(database, take_up, &(struct intake){jobs, host});
    for (struct job *job = first_job(jobs); job; job = next_job(job))
        recall(job, database);
    if (!database_finish(database, error))
        return false;

    if (death->unexplained >= UNEXPLAINED_DEATHS_MAX)
        log_warning("the daemon keeps dying for no known reason, so jobs restart one at a time");
    struct job *largest = death->out_of_memory ? largest_running(jobs) : NULL;
    if (largest)
        blame_for_memory(largest);
    for (struct job *job = first_job(jobs); job; job = next_job(job))
        restart(job, death);
    pins_sweep(host->roots, is_held, jobs);
    return true;
}
