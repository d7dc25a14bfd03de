/* A plan allocates as it parses the spec and reads the data. A meter measures that and borrows it
 * through plan_memory.h, which may tell the plan to free everything and start again. */
#include "daemon/planning/job_plan.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/meter.h"
#include "base/team.h"
#include "base/text.h"
#include "daemon/files/pin.h"
#include "daemon/files/state_dir.h"
#include "daemon/models/weights_source.h"
#include "daemon/workers/mpirun.h"
#include "run/run.h"
#include "spec/job_spec.h"

enum {
    PARSED_BYTES_PER_BYTE = 64, /* for a list of small numbers, and one copy of it */
};

static bool choose_model_dir(struct job_record *record, const struct job_spec *job,
                             const struct roots *roots, struct error *error) {
    if (!job->model_dir && !job_kind_of(job)->saves && !job_kind_of(job)->scores) {
        error_set_key(error, "", "model_dir", "is required to evaluate");
        return fail_hint(error, "give the model_dir of the training job");
    }
    free(record->model_dir);
    record->model_dir = roots_model_dir(roots, job->model_dir ? job->model_dir : record->id, error);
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

static bool plan_job(struct job_plan *job_plan, json_t *spec, struct daemon *daemon,
                     const struct job_spec *job, const struct pin *pin,
                     const struct checkpoint *from, struct run_plan *plan, struct error *error) {
    const struct budget budget = daemon_budget(daemon);
    const size_t workers = job_workers(job), here = cluster_local_workers(daemon->cluster, workers);
    const struct run_setup setup = {.spec = spec,
                                    .model_dir = pin->model_dir,
                                    .owner = job_plan->record.id,
                                    .from = from,
                                    .opener = &pin->opener,
                                    .max_threads = daemon->max_threads,
                                    .memory_budget = budget.memory_bytes / size_max(here, 1),
                                    .control = &job_plan->planning.control};
    if ((workers > 1 || job->device == DEVICE_CUDA) &&
        !mpirun_check(daemon->cluster, workers, budget.threads, error))
        return false;
    if (pin->use == PIN_SUBMISSION && !pin_uploads(pin, spec, error))
        return false;
    if (!run_plan(&setup, plan, error) || !check_devices(budget, plan->device_bytes, here, error))
        return false;
    if (budget_check_memory(budget, size_mul(plan->memory_bytes, here), error))
        return true;
    if (pin->pretrained_path)
        error_set_hint(error, "use a smaller model or batch, or raise traind's --memory; a "
                              "model.tune of \"head\" or \"lora\" needs less than \"full\"");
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

struct plan_attempt {
    struct daemon *daemon;
    struct plan_loan loan;
};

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

/* Writes some defaults into `spec`. */
static bool plan_spec(struct job_plan *job_plan, json_t *spec, struct plan_attempt *attempt,
                      struct error *error) {
    struct daemon *daemon = attempt->daemon;
    struct job_record *record = &job_plan->record;
    struct job_spec job;
    if (!job_spec_read(&job, spec, error) || !choose_model_dir(record, &job, daemon->roots, error))
        return false;
    job_plan->saves = job_kind_of(&job)->saves;
    if (!job_plan->dry_run)
        attempt->loan.priority = job.priority;

    struct pin pin;
    struct run_plan plan = {0};
    pin_init(&pin, daemon->roots, record, spec, job_plan->dry_run ? PIN_DRY_RUN : PIN_SUBMISSION);
    struct weights_source from = {0};
    bool ok = (!job_kind_of(&job)->scores || open_from(&from, spec, daemon, error)) &&
              plan_job(job_plan, spec, daemon, &job, &pin, from.checkpoint, &plan, error) &&
              meter_check(error);
    if (ok && from.checkpoint && !job_plan->dry_run)
        ok = pin_weights(&pin, from.checkpoint, daemon->disk, error);
    weights_source_close(&from);
    /* A job that will go on from a checkpoint does not need its `init_from` file. */
    ok = ok && pin_copies(&pin, json_object_get(plan.summary, "init_from"), daemon->disk, error);
    if (ok && job_plan->dry_run)
        job_plan->printed = print_plan(&plan);
    else if (ok)
        fill_record(record, &job, &plan, daemon->max_threads);
    pin_done(&pin);
    run_plan_done(&plan);
    return ok;
}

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

static bool try_planning(struct job_plan *job_plan, struct plan_attempt *attempt,
                         struct error *error) {
    if (!borrow_for_text(attempt, job_plan->spec_bytes, error))
        return false;
    struct meter meter = {borrow_for_plan, attempt, &job_plan->planning.control.stop};
    meter_start(&meter);
    json_t *spec =
        json_parse(job_plan->spec, job_plan->spec_bytes, JSON_SETTINGS, &job_plan->syntax);
    job_plan->bad_json = !spec;
    bool ok = spec && plan_spec(job_plan, spec, attempt, error);
    json_decref(spec);
    /* A refusal that comes only as the plan is printed is too late to save anything. */
    struct error refusal;
    if (!meter_stop(&meter, &refusal) && !ok)
        *error = refusal;
    return ok;
}

bool job_plan_make(struct job_plan *job_plan, struct daemon *daemon, struct error *error) {
    if (!*job_plan->record.id)
        random_name(job_plan->record.id, JOB_ID_LENGTH);
    planning_begin(&job_plan->planning);
    job_plan->pinned_in = job_plan->dry_run ? NULL : daemon;
    /* A dry run ranks below every job. A submission has the default priority until it is read. */
    struct plan_attempt attempt = {
        daemon,
        {.stop = &job_plan->planning.control.stop, .priority = job_plan->dry_run ? INT64_MIN : 0}};
    bool ok;
    do {
        ok = try_planning(job_plan, &attempt, error);
    } while (!ok && plan_memory_restart(daemon->plan_memory, &attempt.loan));
    plan_memory_repay(daemon->plan_memory, &attempt.loan);
    return ok;
}

void job_plan_done(struct job_plan *job_plan) {
    const struct daemon *daemon = job_plan->pinned_in;
    if (daemon && *job_plan->record.id)
        pin_release(daemon->loop, daemon->roots, job_plan->record.id);
    job_record_done(&job_plan->record);
    free(job_plan->printed);
}
