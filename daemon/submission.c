/* Planning a new job. Any thread but the loop's. */
#include "daemon/submission.h"

#include <math.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/team.h"
#include "daemon/pin.h"
#include "daemon/state_dir.h"
#include "spec/job_spec.h"
#include "train/run.h"

static bool choose_model_dir(struct job_record *record, const struct job_spec *job,
                             const struct roots *roots, struct error *error) {
    if (!job->model_dir && !mode_trains(job->mode)) {
        error_set_key(error, "", "model_dir", "is required to evaluate");
        return fail_hint(error, "give the model_dir of the training job");
    }
    record->model_dir = roots_model_dir(roots, job->model_dir ? job->model_dir : record->id, error);
    return record->model_dir != NULL;
}

/* A job that will go on from a checkpoint does not need the file, which may be long gone. */
static bool pin_warm_start(struct submission *submission, const struct daemon *daemon,
                           struct error *error) {
    const char *source = pin_source(&submission->record);
    if (!source || !json_object_get(submission->plan, "init_from"))
        return true;
    const struct opener *opener = &daemon->roots->opener;
    int fd;
    if (!opener->open(opener->context, source, &fd, error))
        return fail_at(error, "trainer.init_from", "path");
    bool ok = pin_make(daemon->roots, submission->record.id, fd, error);
    close(fd);
    submission->pinned_in = ok ? daemon : NULL;
    return ok;
}

bool submission_plan(struct submission *submission, json_t *spec, const struct daemon *daemon,
                     bool pins, struct error *error) {
    const struct roots *roots = daemon->roots;
    struct job_record *record = &submission->record;
    struct job_spec job;
    random_name(record->id, JOB_ID_LENGTH);
    if (!job_spec_read(&job, spec, error) || !choose_model_dir(record, &job, roots, error))
        return false;
    submission->trains = mode_trains(job.mode);

    struct path model_dir = path_format("%s/%s", roots->runs, record->model_dir);
    const struct run_setup setup = {.spec = spec,
                                    .model_dir = model_dir.text,
                                    .owner = record->id,
                                    .opener = &roots->opener,
                                    .max_threads = daemon->max_threads};
    struct run_plan plan;
    if (!run_plan(&setup, &plan, error))
        return false;

    /* A plan that fills today's budget, or an empty one, sets no limit for a later budget. */
    bool limited = plan.useful_threads > 0 && plan.useful_threads < setup.max_threads;
    record->useful_threads = limited ? (int64_t)plan.useful_threads : TEAM_MAX;
    record->memory_bytes = (int64_t)plan.memory_bytes;
    record->created_at = clock_unix();
    record->spec = json_incref(plan.spec);
    record->status = (struct job_status){
        .state = JOB_QUEUED, .attempt = 1, .started_at = NAN, .finished_at = NAN};
    record->priority = job.priority;
    record->labels = job.labels ? json_deep_copy(job.labels) : json_object();
    record->total_steps = (int64_t)plan.total_steps;
    record->results = json_pack("{s:{}, s:n, s:{}, s:n, s:[]}", "metrics", "best", "post_eval",
                                "error", "warnings");
    submission->plan = json_incref(plan.summary);
    run_plan_done(&plan);
    return budget_check_memory(daemon_budget(daemon), (size_t)record->memory_bytes, error) &&
           (!pins || pin_warm_start(submission, daemon, error));
}

void submission_done(struct submission *submission) {
    const struct daemon *daemon = submission->pinned_in;
    if (daemon && *submission->record.id)
        pin_release(daemon->loop, daemon->roots, submission->record.id);
    job_record_done(&submission->record);
    json_decref(submission->plan);
    submission->plan = NULL;
}
