/* Planning and running a spec in each of the four modes, on the caller's thread. */
#include "train/run.h"

#include <inttypes.h>

#include "base/clock.h"
#include "train/evaluator.h"
#include "train/model_dir.h"
#include "train/resume.h"
#include "train/scorer.h"
#include "train/trainer.h"

static void fill_plan(struct run_plan *plan, json_t *spec, const struct experiment *experiment) {
    *plan = (struct run_plan){.spec = spec, .useful_threads = 1};
    if (!experiment) {
        plan->summary = json_pack("{s:i, s:i, s:i, s:[], s:{}}", "total_steps", 0, "memory_bytes",
                                  0, "parameters", 0, "layers", "data");
        return;
    }
    plan->summary = experiment_describe(experiment);
    plan->total_steps = experiment_total_steps(experiment);
    plan->memory_bytes = experiment_memory_bytes(experiment);
    plan->useful_threads = experiment_useful_threads(experiment);
}

static bool plan_training(const struct run_setup *setup, struct run_plan *plan,
                          struct error *error) {
    struct experiment *experiment = resume_plan(setup, error);
    bool resumes;
    bool ok = experiment && resume_check(experiment, setup, &resumes, error) &&
              (resumes || experiment_plan_warm_start(experiment, error));
    if (ok)
        fill_plan(plan, json_deep_copy(experiment->spec->json), experiment);
    experiment_free(experiment);
    return ok;
}

/* The spec as given, with only the defaults that are the job's own. */
static json_t *partly_resolved(const json_t *spec) {
    json_t *copy = json_deep_copy(spec);
    struct job_spec job;
    struct error error;
    (void)job_spec_read(&job, copy, &error);
    return copy;
}

/* Checks all that the spec gives. With a checkpoint to complete it, or without need of one, that
 * includes its data and its shapes. */
static bool plan_evaluation(const struct run_setup *setup, struct run_plan *plan,
                            struct error *error) {
    struct spec *given = spec_new(setup->spec, setup->extensions, error);
    if (!given)
        return false;
    bool continuous = given->job.mode == MODE_CONTINUOUS_EVAL;
    bool whole = given->stages->graph && given->stages->data.eval_count;
    spec_free(given);

    struct scorer scorer = {.setup = setup};
    struct checkpoint *checkpoint;
    bool ok = scorer_open_newest(&scorer, &checkpoint, error) || continuous;
    if (ok && continuous && whole)
        ok = scorer_plan(&scorer, NULL, error); /* what is there now may be about to be replaced */
    else if (ok && (!continuous || (checkpoint && !scorer_passes_over(&scorer, checkpoint))))
        ok = scorer_plan(&scorer, checkpoint, error) &&
             (checkpoint || experiment_plan_warm_start(scorer.experiment, error));
    if (ok)
        fill_plan(plan, partly_resolved(setup->spec), scorer.experiment);
    if (ok && !scorer.experiment)
        plan->useful_threads = setup->max_threads;
    checkpoint_close(checkpoint);
    scorer_done(&scorer);
    return ok;
}

static void warn_untrained(struct reporter *reporter, const char *model_dir) {
    reporter_warn(reporter, 0,
                  "model_dir has no checkpoint, so the model is evaluated with the weights that "
                  "training would start from");
    struct step_set backups = {0};
    struct error error;
    if (model_dir_steps(model_dir, BACKUP_FOLDER, "", &backups, &error) && backups.count)
        reporter_warn(
            reporter, 0,
            "its save of step %" PRIu64
            " is for recovery only; resume the run, or name that file in trainer.init_from",
            step_set_last(&backups));
    step_set_done(&backups);
}

static bool evaluate_once(const struct run_setup *setup, struct run_result *result,
                          struct error *error) {
    struct scorer scorer = {.setup = setup};
    struct checkpoint *checkpoint;
    json_t *results = scorer_open_newest(&scorer, &checkpoint, error)
                          ? scorer_score(&scorer, checkpoint, error)
                          : NULL;
    json_t *post_eval = NULL;
    if (results) {
        uint64_t step = checkpoint ? checkpoint->step : 0;
        struct reporter reporter;
        scorer_init_reporter(&scorer, &reporter);
        if (!checkpoint)
            warn_untrained(&reporter, setup->model_dir);
        atomic_store(&setup->control->step, step);
        reporter_send_results(&reporter, step, results, NULL);
        reporter_done(&reporter);
        /* Another evaluation of the same weights would give the same bits. */
        post_eval = scorer.experiment->spec->trainer.run_post_eval ? json_deep_copy(results)
                                                                   : json_object();
        *result = (struct run_result){.post_eval = post_eval};
    }
    json_decref(results);
    checkpoint_close(checkpoint);
    scorer_done(&scorer);
    return post_eval != NULL;
}

static bool watch(struct evaluator *evaluator, const struct run_control *control,
                  const char **reason, struct error *error) {
    static const double poll_seconds = 0.1;
    double timeout = evaluator_timeout_seconds(evaluator), quiet_since = clock_monotonic();
    bool saw_trainer = false;
    for (struct backlog backlog; evaluator_scan(evaluator, &backlog, error);) {
        saw_trainer |= backlog.locked;
        if (atomic_load(&control->stop))
            return fail(error, ERROR_STOPPED, "stopped");
        if (backlog.ready && !evaluator_work(evaluator, error))
            return false;
        if (backlog.unaccounted || backlog.locked)
            quiet_since = clock_monotonic();
        else if (backlog.completed)
            return true;
        else if (timeout >= 0 ? clock_monotonic() - quiet_since >= timeout : saw_trainer) {
            *reason = timeout >= 0 ? "timeout" : "trainer_stopped";
            return true;
        }
        clock_sleep(poll_seconds);
    }
    return false;
}

static bool evaluate_continuously(const struct run_setup *setup, struct run_result *result,
                                  struct error *error) {
    struct evaluator *evaluator = evaluator_new(setup, error);
    struct run_result ended = {0};
    bool ok = evaluator && watch(evaluator, setup->control, &ended.reason, error) &&
              (ended.post_eval = evaluator_post_eval(evaluator, error));
    evaluator_free(evaluator);
    if (ok)
        *result = ended;
    return ok;
}

static const struct {
    bool (*plan)(const struct run_setup *setup, struct run_plan *plan, struct error *error);
    bool (*execute)(const struct run_setup *setup, struct run_result *result, struct error *error);
} modes[] = {
    [MODE_TRAIN] = {plan_training, trainer_run},
    [MODE_TRAIN_AND_EVAL] = {plan_training, trainer_run},
    [MODE_EVAL] = {plan_evaluation, evaluate_once},
    [MODE_CONTINUOUS_EVAL] = {plan_evaluation, evaluate_continuously},
};

static bool read_mode(const json_t *spec, enum mode *mode, struct error *error) {
    json_t *copy = json_deep_copy(spec);
    struct job_spec job;
    bool ok = job_spec_read(&job, copy, error);
    if (ok)
        *mode = job.mode;
    json_decref(copy);
    return ok;
}

bool run_plan(const struct run_setup *setup, struct run_plan *plan, struct error *error) {
    enum mode mode;
    return read_mode(setup->spec, &mode, error) && modes[mode].plan(setup, plan, error);
}

void run_plan_done(struct run_plan *plan) {
    json_decref(plan->spec);
    json_decref(plan->summary);
    *plan = (struct run_plan){0};
}

bool run_execute(const struct run_setup *setup, struct run_result *result, struct error *error) {
    enum mode mode;
    return read_mode(setup->spec, &mode, error) && modes[mode].execute(setup, result, error);
}
