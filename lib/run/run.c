/* Planning and running a spec in each of the modes, on the caller's thread. */
#include "run/run.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/stop.h"
#include "checkpoint/model_dir.h"
#include "eval/checkpoint_eval.h"
#include "eval/continuous_eval.h"
#include "eval/watch_preview.h"
#include "predict/scoring.h"
#include "train/best.h"
#include "train/estimate.h"
#include "train/resume.h"
#include "train/retry.h"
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
    plan->device_bytes = experiment_device_bytes(experiment);
    plan->useful_threads = experiment_useful_threads(experiment);
}

static void add_warning(struct run_plan *plan, const char *message) {
    if (!json_object_get(plan->summary, "warnings"))
        json_object_set_new(plan->summary, "warnings", json_array());
    json_array_append_new(json_object_get(plan->summary, "warnings"), json_string(message));
}

static bool plan_training(const struct run_setup *setup, struct run_plan *plan,
                          struct error *error) {
    struct experiment *experiment = resume_plan(setup, error);
    bool resumes;
    bool ok = experiment && resume_check(experiment, setup, &resumes, error) &&
              (resumes || experiment_plan_warm_start(experiment, error));
    if (ok) {
        fill_plan(plan, json_deep_copy(experiment->spec->json), experiment);
        rungs_place(plan->rung_steps, setup->trial.rung_count, experiment);
        json_object_set_new(plan->summary, "estimated_seconds",
                            json_measure(estimate_seconds(experiment, setup->max_threads)));
    }
    if (ok && best_absence_warning(experiment))
        add_warning(plan, best_absence_warning(experiment));
    experiment_free(experiment);
    return ok;
}

/* A try at a run. It stands between the run and its listener, to hear when the run has begun. */
struct attempt {
    const struct run_setup *setup;
    struct run_result *result;
    bool begun;
};

static void on_attempt_event(void *context, const struct event *event) {
    struct attempt *attempt = context;
    const struct run_listener *listener = &attempt->setup->listener;
    attempt->begun |= event->type == EVENT_TRAIN_BEGIN;
    if (listener->on_event)
        listener->on_event(listener->context, event);
}

static bool commit_attempt(void *context, struct error *error) {
    const struct attempt *attempt = context;
    return listener_commit(&attempt->setup->listener, error);
}

/* Only the start of a run that resumes is worth repeating. */
static bool try_training(void *context, bool *final, struct error *error) {
    struct attempt *attempt = context;
    struct run_setup setup = *attempt->setup;
    setup.listener =
        (struct run_listener){on_attempt_event, commit_attempt, attempt, setup.listener.prompt};
    bool ok = trainer_run(&setup, attempt->result, error);
    *final = attempt->begun || !resume_is_meant(&setup);
    return ok;
}

static bool train(const struct run_setup *setup, struct run_result *result, struct error *error) {
    return retry_run(setup, try_training, &(struct attempt){setup, result}, error);
}

/* The spec as given, with only the defaults that are the job's own. */
static json_t *partly_resolved(const json_t *spec) {
    json_t *copy = json_deep_copy(spec);
    struct job_spec job;
    struct error error;
    (void)job_spec_read(&job, copy, &error);
    return copy;
}

static bool plan_watch(const struct run_setup *setup, const struct spec *given,
                       struct run_plan *plan, struct error *error) {
    struct watch_preview preview;
    const bool ok = watch_preview_take(&preview, given, setup, error);
    if (ok) {
        fill_plan(plan, partly_resolved(setup->spec), preview.checkpoint.experiment);
        json_object_set(plan->summary, "checkpoints", preview.description);
        for (size_t i = 0; i < json_array_size(preview.warnings); i++)
            add_warning(plan, json_string_value(json_array_get(preview.warnings, i)));
    }
    if (ok && !preview.checkpoint.experiment)
        plan->useful_threads = setup->max_threads;
    watch_preview_done(&preview);
    return ok;
}

/* Checks all that the spec gives. With a checkpoint to complete it, or without need of one, that
 * includes its data and its shapes. */
static bool plan_evaluation(const struct run_setup *setup, struct run_plan *plan,
                            struct error *error) {
    struct spec *given = spec_new(setup->spec, setup->extensions, error);
    if (!given)
        return false;
    if (given->job.watches) {
        const bool ok = plan_watch(setup, given, plan, error);
        spec_free(given);
        return ok;
    }
    bool continuous = given->job.mode == MODE_CONTINUOUS_EVAL;
    bool whole = given->stages->engine.model && given->stages->data.eval_count;
    struct chosen_checkpoint chosen =
        continuous ? (struct chosen_checkpoint){CHECKPOINT_LATEST} : given->trainer.checkpoint;
    spec_free(given);

    struct checkpoint_eval eval = {.setup = setup};
    struct checkpoint *checkpoint;
    bool ok = checkpoint_eval_open_chosen(&eval, chosen, &checkpoint, error) || continuous;
    if (ok && continuous && whole)
        ok = checkpoint_eval_plan(&eval, NULL,
                                  error); /* what is there now may be about to be replaced */
    else if (ok && (!continuous || (checkpoint && !checkpoint_eval_passes_over(&eval, checkpoint))))
        ok = checkpoint_eval_plan(&eval, checkpoint, error) &&
             (checkpoint || experiment_plan_warm_start(eval.experiment, error));
    if (ok)
        fill_plan(plan, partly_resolved(setup->spec), eval.experiment);
    if (ok && !eval.experiment)
        plan->useful_threads = setup->max_threads;
    checkpoint_close(checkpoint);
    checkpoint_eval_done(&eval);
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

static void report_evaluation(const struct checkpoint_eval *eval,
                              const struct checkpoint *checkpoint, json_t *results) {
    uint64_t step = checkpoint ? checkpoint->step : 0;
    struct reporter reporter;
    checkpoint_eval_init_reporter(eval, &reporter);
    if (!checkpoint)
        warn_untrained(&reporter, eval->setup->model_dir);
    json_t *told = json_array();
    checkpoint_eval_warn_of_data(eval, &reporter, step, told);
    json_decref(told);
    atomic_store(&eval->setup->control->step, step);
    reporter_send_results(&reporter, step, results, eval->experiment->stages->samples.latest, NULL);
    reporter_done(&reporter);
}

static bool try_evaluation(void *context, bool *final, struct error *error) {
    const struct attempt *attempt = context;
    struct spec *given = spec_new(attempt->setup->spec, attempt->setup->extensions, error);
    struct checkpoint_eval eval = {.setup = attempt->setup};
    struct checkpoint *checkpoint = NULL;
    json_t *results =
        given && checkpoint_eval_open_chosen(&eval, given->trainer.checkpoint, &checkpoint, error)
            ? checkpoint_eval_score(&eval, checkpoint, error)
            : NULL;
    *final = results != NULL;
    if (results) {
        report_evaluation(&eval, checkpoint, results);
        /* Another evaluation of the same weights would give the same bits. */
        *attempt->result = (struct run_result){
            .post_eval = given->trainer.run_post_eval ? json_deep_copy(results) : json_object()};
    }
    json_decref(results);
    checkpoint_close(checkpoint);
    checkpoint_eval_done(&eval);
    spec_free(given);
    return *final;
}

static bool evaluate_once(const struct run_setup *setup, struct run_result *result,
                          struct error *error) {
    return retry_run(setup, try_evaluation, &(struct attempt){setup, result}, error);
}

/* Only the directory's lock tells of a trainer here, and one that has let go of it may come back.
 * So if the spec gives a timeout, that alone says how long to wait for it. */
static bool watch(struct continuous_eval *evaluator, const struct run_control *control,
                  const char **reason, struct error *error) {
    static const double poll_seconds = 0.1;
    bool has_timeout = continuous_eval_timeout_seconds(evaluator) >= 0, saw_trainer = false;
    double quiet_since = clock_monotonic();
    for (struct backlog backlog; continuous_eval_scan(evaluator, &backlog, error);) {
        saw_trainer |= backlog.locked;
        if (!check_stop(&control->stop, error))
            return false;
        if (backlog.ready && !continuous_eval_work(evaluator, error))
            return false;
        if (backlog.unaccounted || backlog.locked || backlog.failing)
            quiet_since = clock_monotonic();
        const struct eval_outlook outlook = {.expects_more = backlog.unaccounted > 0,
                                             .trainer_stopped = saw_trainer && !has_timeout,
                                             .quiet_seconds = clock_monotonic() - quiet_since};
        struct eval_ending ending = continuous_eval_ending(evaluator, &backlog, outlook);
        if (ending.due) {
            *reason = ending.reason;
            return true;
        }
        clock_sleep(poll_seconds);
    }
    return false;
}

static bool evaluate_continuously(const struct run_setup *setup, struct run_result *result,
                                  struct error *error) {
    struct continuous_eval *evaluator = continuous_eval_new(setup, error);
    struct run_result ended = {0};
    bool ok = evaluator && watch(evaluator, setup->control, &ended.reason, error) &&
              (ended.post_eval = continuous_eval_finish(evaluator, error));
    continuous_eval_free(evaluator);
    if (ok)
        *result = ended;
    return ok;
}

static bool plan_scoring(const struct run_setup *setup, struct run_plan *plan,
                         struct error *error) {
    struct scoring_plan scoring;
    if (!scoring_plan(setup, &scoring, error))
        return false;
    *plan = (struct run_plan){scoring.spec, scoring.summary, .memory_bytes = scoring.memory_bytes,
                              .useful_threads = setup->max_threads};
    return true;
}

static const struct {
    bool (*plan)(const struct run_setup *setup, struct run_plan *plan, struct error *error);
    bool (*execute)(const struct run_setup *setup, struct run_result *result, struct error *error);
} modes[] = {
    [MODE_TRAIN] = {plan_training, train},
    [MODE_TRAIN_AND_EVAL] = {plan_training, train},
    [MODE_EVAL] = {plan_evaluation, evaluate_once},
    [MODE_CONTINUOUS_EVAL] = {plan_evaluation, evaluate_continuously},
    [MODE_PREDICT] = {plan_scoring, scoring_run},
};

static bool read_mode(const json_t *spec, enum mode *mode, struct error *error) {
    json_t *copy = json_deep_copy(spec);
    struct job_spec job;
    bool ok =
        job_spec_read(&job, copy, error) &&
        (!job.sweep || fail_key(error, "", "sweep", "needs the daemon, which runs its trials"));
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
