/* A plan allocates as it parses the spec and reads the data. A meter measures that and borrows it
 * through plan_memory.h, which may tell the plan to free everything and start again. */
#include "daemon/planning/job_plan.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/meter.h"
#include "base/team.h"
#include "base/text.h"
#include "daemon/files/pin.h"
#include "daemon/files/state_dir.h"
#include "daemon/models/weights_source.h"
#include "daemon/sweeps/trial_files.h"
#include "daemon/workers/mpirun.h"
#include "run/run.h"
#include "spec/job_spec.h"
#include "sweep/sweep_plan.h"

enum {
    PARSED_BYTES_PER_BYTE = 64, /* for a list of small numbers, and one copy of it */
};

static bool choose_model_dir(struct job_plan *job_plan, const struct job_spec *job,
                             const struct roots *roots, struct error *error) {
    struct job_record *record = &job_plan->record;
    if (!job->model_dir && !job_kind_of(job)->saves && !job_kind_of(job)->scores) {
        error_set_key(error, "", "model_dir", "is required to evaluate");
        return fail_hint(error, "give the model_dir of the training job");
    }
    const char *name = job_plan->trial  ? job_plan->trial->model_dir.text
                       : job->model_dir ? job->model_dir
                                        : record->id;
    free(record->model_dir);
    record->model_dir = roots_model_dir(roots, name, job->sweep ? is_trial_folder : NULL, error);
    return record->model_dir != NULL;
}

static bool check_devices(struct budget budget, size_t device_bytes, size_t workers_here,
                          struct error *error) {
    budget = budget_with_devices(budget, gpus_found());
    const size_t count = budget_count_devices(&budget, device_bytes);
    return !device_bytes || workers_here <= count ||
           fail_key(error, "", "workers",
                    "puts %zu on this machine, each needs a GPU with %.1f MiB, and it has %zu",
                    workers_here, (double)device_bytes / 0x1p20, count);
}

/* One try at planning a job. */
struct plan_attempt {
    struct job_plan *job_plan;
    struct daemon *daemon;
    struct plan_loan loan;
};

/* `setup` has what is particular to the job: its spec, and any `from` and `trial`. */
static bool plan_run(const struct plan_attempt *attempt, struct run_setup setup,
                     const struct job_spec *job, const struct pin *pin, struct run_plan *plan,
                     struct error *error) {
    const struct daemon *daemon = attempt->daemon;
    const struct budget budget = daemon_budget(daemon);
    const size_t workers = job_workers(job), here = cluster_local_workers(daemon->cluster, workers);
    setup.model_dir = pin->model_dir;
    setup.owner = attempt->job_plan->record.id;
    setup.opener = &pin->opener;
    setup.max_threads = daemon->max_threads;
    setup.memory_budget = budget.memory_bytes / size_max(here, 1);
    setup.control = &attempt->job_plan->planning.control;
    if ((workers > 1 || job->device == DEVICE_CUDA) &&
        !mpirun_check(daemon->cluster, workers, budget.threads, error))
        return false;
    if (pin->use == PIN_SUBMISSION && !pin_uploads(pin, setup.spec, error))
        return false;
    if (!run_plan(&setup, plan, error) || !check_devices(budget, plan->device_bytes, here, error))
        return false;
    if (budget_check_memory(budget, size_mul(plan->memory_bytes, here), error))
        return true;
    if (pin->pretrained_path)
        error_set_hint(error, "use a smaller model, batch or length, or raise traind's --memory; "
                              "a model.tune of \"lora\" needs less than \"full\", and so does "
                              "\"head\", which is for models that do not generate text");
    return false;
}

static void fill_record(struct job_record *record, const struct job_spec *job,
                        const struct run_plan *plan, size_t max_threads) {
    /* A plan that is empty, or uses all the threads there are, puts no limit on a later budget. */
    bool limited = plan->useful_threads > 0 && plan->useful_threads < max_threads;
    record->useful_threads = limited ? (int64_t)plan->useful_threads : TEAM_MAX;
    record->memory_bytes = (int64_t)plan->memory_bytes;
    record->created_at = clock_unix();
    record->spec = json_incref(plan->spec);
    record->status = (struct job_status){
        .state = JOB_QUEUED, .attempt = 1, .started_at = NAN, .finished_at = NAN};
    record->priority = job->priority;
    record->labels = job->labels ? json_deep_copy(job->labels) : json_object();
    record->total_steps = (int64_t)plan->total_steps;
    record->results = json_pack("{s:{}, s:n, s:{}, s:n, s:[]}", "metrics", "best", "post_eval",
                                "error", "warnings");
    if (plan->device_bytes)
        json_object_set_new(record->results, DEVICE_BYTES, json_size(plan->device_bytes));
}

static char *print_plan(const struct run_plan *plan) {
    json_t *result = json_pack("{s:O, s:O?}", "spec", plan->spec, "plan", plan->summary);
    char *text = json_print(result, false), *line = text_new("%s\n", text);
    free(text);
    json_decref(result);
    return line;
}

/* The spec gets the number of a model's current version, so that it says what has scored the rows.
 */
static bool open_from(struct weights_source *from, json_t *spec, const struct daemon *daemon,
                      struct error *error) {
    struct scoring_spec scoring;
    if (!scoring_spec_read(&scoring, spec, error))
        return false;
    if (!weights_source_open(from, &scoring.from, daemon->roots, daemon->registry, error))
        return fail_at(error, "from", "");
    if (from->version)
        json_object_set_new(json_object_get(spec, "from"), "version", json_size(from->version));
    return true;
}

static enum pin_use pin_use_of(const struct job_plan *job_plan) {
    return job_plan->dry_run ? PIN_DRY_RUN : job_plan->trial ? PIN_RUN : PIN_SUBMISSION;
}

/* Plans `spec` as the job `record`, and pins its files. */
static bool plan_and_pin(const struct plan_attempt *attempt, const struct job_record *record,
                         json_t *spec, const struct job_spec *job, size_t rung_count,
                         struct run_plan *plan, struct error *error) {
    const struct daemon *daemon = attempt->daemon;
    struct pin pin;
    pin_init(&pin, daemon->roots, record, spec, pin_use_of(attempt->job_plan));
    struct weights_source from = {0};
    bool ok = !job_kind_of(job)->scores || open_from(&from, spec, daemon, error);
    const struct run_setup setup = {spec, .trial = {.rung_count = rung_count},
                                    .from = from.checkpoint};
    ok = ok && plan_run(attempt, setup, job, &pin, plan, error) && meter_check(error);
    if (ok && from.checkpoint && pin.use == PIN_SUBMISSION)
        ok = pin_weights(&pin, from.checkpoint, daemon->disk, error);
    weights_source_close(&from);
    /* A job that will go on from a checkpoint does not need its `init_from` file. */
    ok = ok && pin_copies(&pin, json_object_get(plan->summary, "init_from"), daemon->disk, error);
    pin_done(&pin);
    return ok;
}

/* A trial that is planned only to check its sweep. What it pins is the sweep's. */
static bool plan_sample_trial(void *context, json_t *spec, size_t rung_count, struct run_plan *plan,
                              struct error *error) {
    const struct plan_attempt *attempt = context;
    const struct job_record *sweep = &attempt->job_plan->record;
    struct path model_dir = trial_model_dir(sweep->model_dir, 0);
    struct job_record trial = {.model_dir = model_dir.text};
    memcpy(trial.parent, sweep->id, sizeof trial.parent);
    json_object_set_new(spec, "if_exists", json_string("replace"));
    struct job_spec job;
    return job_spec_read(&job, spec, error) &&
           plan_and_pin(attempt, &trial, spec, &job, rung_count, plan, error);
}

static bool plan_sweep(struct plan_attempt *attempt, json_t *spec, const struct job_spec *job,
                       struct run_plan *plan, struct error *error) {
    const struct job_plan *job_plan = attempt->job_plan;
    return (job->if_exists == IF_EXISTS_REPLACE ||
            trial_files_check_absent(attempt->daemon->roots, job_plan->record.model_dir, error)) &&
           sweep_plan(spec, &(struct trial_planner){plan_sample_trial, attempt}, job_plan->dry_run,
                      plan, error);
}

/* Writes some defaults into `spec`. */
static bool plan_spec(struct plan_attempt *attempt, json_t *spec, struct error *error) {
    struct job_plan *job_plan = attempt->job_plan;
    struct job_record *record = &job_plan->record;
    struct job_spec job;
    if (!job_spec_read(&job, spec, error) ||
        !choose_model_dir(job_plan, &job, attempt->daemon->roots, error))
        return false;
    job_plan->saves = job_kind_of(&job)->saves;
    if (pin_use_of(job_plan) == PIN_SUBMISSION)
        attempt->loan.priority = job.priority;

    struct run_plan plan = {0};
    const bool ok = job.sweep ? plan_sweep(attempt, spec, &job, &plan, error)
                              : plan_and_pin(attempt, record, spec, &job, 0, &plan, error);
    if (ok && job_plan->dry_run)
        job_plan->printed = print_plan(&plan);
    else if (ok)
        fill_record(record, &job, &plan, attempt->daemon->max_threads);
    if (ok && job.sweep && !job_plan->dry_run)
        json_object_set(record->results, "warnings", json_object_get(plan.summary, "warnings"));
    run_plan_done(&plan);
    return ok;
}

/* Trials */

/* ERROR_BAD_DATA comes of a model that does not fit the data, but also of a file that has gone or
 * is being rewritten. Only the latter fails a spec that has worked before, and it may pass. */
static void tell_cause_of_bad_data(struct plan_attempt *attempt, struct error *error) {
    json_t *spec = attempt->job_plan->trial->working_spec;
    struct job_spec job;
    struct run_plan plan = {0};
    struct error of_other;
    if (spec && job_spec_read(&job, spec, &of_other) &&
        !plan_and_pin(attempt, &attempt->job_plan->record, spec, &job, 0, &plan, &of_other)) {
        *error = of_other;
        error->transient = true;
    }
    run_plan_done(&plan);
}

static bool plan_trial(struct plan_attempt *attempt, json_t *spec, struct error *error) {
    const struct trial_order *order = attempt->job_plan->trial;
    if (order->is_impossible)
        *error = order->error;
    else if (plan_spec(attempt, spec, error))
        return true;
    if (error->code == ERROR_BAD_DATA)
        tell_cause_of_bad_data(attempt, error);
    return false;
}

static void fill_failed_record(struct job_plan *job_plan, const struct error *error) {
    struct job_record *record = &job_plan->record;
    struct run_plan plan = {json_loadb(job_plan->spec, job_plan->spec_bytes, 0, NULL)};
    const struct job_spec job = {.labels = json_object_get(plan.spec, "labels")};
    free(record->model_dir);
    record->model_dir = text_new("%s", job_plan->trial->model_dir.text);
    fill_record(record, &job, &plan, 0);
    run_plan_done(&plan);
    record->status.state = JOB_FAILED;
    record->status.finished_at = record->created_at;
    text_format(record->status.reason, sizeof record->status.reason, "%s",
                error_code_name(error->code));
    json_object_set_new(record->results, "error", json_error(error));
}

/* Memory */

static bool borrow_for_plan(void *context, size_t bytes, struct error *error) {
    struct plan_attempt *attempt = context;
    bytes -= size_min(bytes, PLAN_ALLOWANCE_BYTES - METER_ALLOWANCE_BYTES);
    return budget_check_planning(daemon_budget(attempt->daemon), bytes, error) &&
           plan_memory_borrow(attempt->daemon->plan_memory, &attempt->loan, bytes, error);
}

/* Parsing cannot be stopped halfway, so its memory is borrowed first. */
static bool borrow_for_text(struct plan_attempt *attempt, size_t size_bytes, struct error *error) {
    size_t most = meter_counted_bytes((ptrdiff_t)(size_bytes * PARSED_BYTES_PER_BYTE));
    return borrow_for_plan(attempt, size_min(most, daemon_budget(attempt->daemon).memory_bytes),
                           error);
}

static bool try_planning(struct plan_attempt *attempt, struct error *error) {
    struct job_plan *job_plan = attempt->job_plan;
    if (!borrow_for_text(attempt, job_plan->spec_bytes, error))
        return false;
    struct meter meter = {borrow_for_plan, attempt, &job_plan->planning.control.stop};
    meter_start(&meter);
    json_t *spec =
        json_parse(job_plan->spec, job_plan->spec_bytes, JSON_SETTINGS, &job_plan->syntax);
    job_plan->bad_json = !spec;
    bool ok = spec && (job_plan->trial ? plan_trial : plan_spec)(attempt, spec, error);
    json_decref(spec);
    /* A refusal that comes only as the plan is printed is too late to save anything. */
    struct error refusal;
    if (!meter_stop(&meter, &refusal) && !ok)
        *error = refusal;
    return ok;
}

/* A dry run ranks below every job, and a trial below those that run already, so that it takes no
 * memory from its own kind. A submission has the default priority until it is read. */
static int64_t first_priority(const struct job_plan *job_plan) {
    return job_plan->dry_run ? INT64_MIN : job_plan->trial ? job_plan->trial->priority - 1 : 0;
}

bool job_plan_make(struct job_plan *job_plan, struct daemon *daemon, struct error *error) {
    struct job_record *record = &job_plan->record;
    const struct trial_order *trial = job_plan->trial;
    if (!*record->id)
        random_name(record->id, JOB_ID_LENGTH);
    if (trial)
        text_format(record->parent, sizeof record->parent, "%s", trial->sweep_id);
    planning_begin(&job_plan->planning);
    job_plan->pinned_in = pin_use_of(job_plan) == PIN_SUBMISSION ? daemon : NULL;
    struct plan_attempt attempt = {
        job_plan, daemon, {&job_plan->planning.control.stop, first_priority(job_plan)}};
    bool ok;
    do {
        ok = try_planning(&attempt, error);
    } while (!ok && plan_memory_restart(daemon->plan_memory, &attempt.loan));
    plan_memory_repay(daemon->plan_memory, &attempt.loan);
    if (!trial || (!ok && (job_plan->bad_json || error_may_pass(error))))
        return ok;
    if (!ok)
        fill_failed_record(job_plan, error);
    record->trial = trial->trial;
    json_object_set_new(record->results, "parameters", json_deep_copy(trial->parameters));
    return true;
}

void job_plan_done(struct job_plan *job_plan) {
    const struct daemon *daemon = job_plan->pinned_in;
    if (daemon && *job_plan->record.id)
        pin_release(daemon->loop, daemon->roots, job_plan->record.id);
    job_record_done(&job_plan->record);
    free(job_plan->printed);
}
