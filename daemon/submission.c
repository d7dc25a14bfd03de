/* Planning a new job. Any thread but the loop's. */
#include "daemon/submission.h"

#include <math.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/team.h"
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

bool submission_plan(struct submission *submission, json_t *spec, const struct roots *roots,
                     size_t threads, struct error *error) {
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
                                    .max_threads = size_min(threads, TEAM_MAX)};
    struct run_plan plan;
    if (!run_plan(&setup, &plan, error))
        return false;

    /* A plan that fills today's budget, or an empty one, sets no limit for a later budget. */
    bool limited = plan.useful_threads > 0 && plan.useful_threads < setup.max_threads;
    record->useful_threads = limited ? (int64_t)plan.useful_threads : TEAM_MAX;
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
    return true;
}

void submission_done(struct submission *submission) {
    job_record_done(&submission->record);
    json_decref(submission->plan);
    submission->plan = NULL;
}
