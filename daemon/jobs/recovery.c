/* A job that was left running only goes back to the queue; its run then finds its own newest save.
 * Main thread, before the loop runs. */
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
    UNEXPLAINED_CRASHES_MAX = 3, /* from then on, jobs restart one at a time */
};

struct job_loader {
    struct job_list *jobs;
    struct job_services *services;
};

static void load_job(void *context, struct job_record *record) {
    const struct job_loader *job_loader = context;
    job_list_add(job_loader->jobs, job_new(job_loader->services, record));
}

static void read_history(struct job *job, struct database *database) {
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
static void clean_model_dir(const struct job *job) {
    struct path model_dir = path_format("%s/%s", job->services->roots->runs, job->record.model_dir);
    struct error taken;
    int lock_fd;
    if (file_exists(model_dir.text) && model_dir_lock(model_dir.text, &lock_fd, &taken)) {
        model_dir_sweep(model_dir.text);
        close(lock_fd);
    }
}

/* Returns whether the job has reached the limit. */
static bool count_crash(struct job *job) {
    if (++job->record.crashes >= CRASHES_MAX)
        return true;
    job_save(job);
    return false;
}

static void blame_for_signal(struct job *job, int signal) {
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
        if (job->record.status.state == JOB_RUNNING && !first_child(job) &&
            (!largest || job->record.memory_bytes >= largest->record.memory_bytes))
            largest = job;
    return largest;
}

/* Jobs keep to the budget, so a kill for memory means that the machine has less than the budget to
 * give. Unless some job fails, the daemon would be killed again at every start. */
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

static void restart(struct job *job, const struct last_exit *last_exit) {
    const struct job_status *status = &job->record.status;
    /* A state is stored a moment after it takes effect, so even a queued job may have written. */
    if (job->kind->trains)
        clean_model_dir(job);
    if (!job_done(job) && strcmp(job->record.id, last_exit->job_id) == 0)
        blame_for_signal(job, last_exit->signal);
    if (!job_done(job) && interruption_is_due(job, true) && !job_activity(job).awaits_children)
        interruption_apply(job, true);
    if (!job_done(job) && job->kind->trains && !isnan(status->started_at))
        runner_keep_lock(runner_of(job));
    job->suspect = last_exit->unexplained >= UNEXPLAINED_CRASHES_MAX &&
                   status->state == JOB_QUEUED && strcmp(status->reason, DAEMON_RESTART) == 0;
}

static bool is_held(void *jobs, const char *job_id) {
    return job_list_find(jobs, job_id) != NULL;
}

bool recovery_run(struct job_list *jobs, struct job_services *services, struct database *database,
                  const struct last_exit *last_exit, struct error *error) {
    read_unfinished_jobs(database, load_job, &(struct job_loader){jobs, services});
    for (struct job *job = first_job(jobs); job; job = next_job(job))
        read_history(job, database);
    if (!database_finish(database, error))
        return false;

    if (last_exit->unexplained >= UNEXPLAINED_CRASHES_MAX)
        log_warning("the daemon keeps dying for no known reason, so jobs restart one at a time");
    struct job *largest = last_exit->out_of_memory ? largest_running(jobs) : NULL;
    if (largest)
        blame_for_memory(largest);
    for (struct job *job = first_job(jobs); job; job = next_job(job))
        restart(job, last_exit);
    pins_remove_orphans(services->roots, is_held, jobs);
    return true;
}
