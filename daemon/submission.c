/* Planning a new job. Any thread but the loop's. */
#include "daemon/submission.h"

#include <math.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/team.h"
#include "daemon/pin.h"
#include "daemon/state_dir.h"
#include "daemon/workers/mpirun.h"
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

/* A job that will go on from a checkpoint does not need its `init_from` file. */
static bool plan_job(struct submission *submission, json_t *spec, struct daemon *daemon,
                     const struct pin *pin, size_t workers, struct run_plan *plan,
                     struct error *error) {
    const struct run_setup setup = {.spec = spec,
                                    .model_dir = pin->model_dir,
                                    .owner = submission->record.id,
                                    .opener = &pin->opener,
                                    .max_threads = daemon->max_threads,
                                    .control = &daemon->control};
    struct budget budget = daemon_budget(daemon);
    if ((workers > 1 && !mpirun_check(daemon->cluster, workers, budget.threads, error)) ||
        (pin->use == PIN_SUBMISSION && !pin_uploads(pin, spec, error)) ||
        !run_plan(&setup, plan, error))
        return false;
    size_t here = cluster_local_workers(daemon->cluster, workers);
    return budget_check_memory(budget, size_mul(plan->memory_bytes, here), error) &&
           (!json_object_get(plan->summary, "init_from") || pin_warm_start(pin, error));
}

bool submission_plan(struct submission *submission, json_t *spec, struct daemon *daemon, bool pins,
                     struct error *error) {
    const struct roots *roots = daemon->roots;
    struct job_record *record = &submission->record;
    struct job_spec job;
    random_name(record->id, JOB_ID_LENGTH);
    if (!job_spec_read(&job, spec, error) || !choose_model_dir(record, &job, roots, error))
        return false;
    submission->trains = mode_trains(job.mode);

    struct pin pin;
    struct run_plan plan = {0};
    pin_init(&pin, roots, record, spec, pins ? PIN_SUBMISSION : PIN_DRY_RUN);
    submission->pinned_in = pins ? daemon : NULL;
    bool ok = plan_job(submission, spec, daemon, &pin, job_workers(&job), &plan, error);
    pin_done(&pin);
    if (!ok) {
        run_plan_done(&plan);
        return false;
    }

    /* A plan that fills today's budget, or an empty one, sets no limit for a later budget. */
    bool limited = plan.useful_threads > 0 && plan.useful_threads < daemon->max_threads;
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
    return true;
}

void submission_done(struct submission *submission) {
    const struct daemon *daemon = submission->pinned_in;
    if (daemon && *submission->record.id)
        pin_release(daemon->loop, daemon->roots, submission->record.id);
    job_record_done(&submission->record);
    json_decref(submission->plan);
    submission->plan = NULL;
}
