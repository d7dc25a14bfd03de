/* Continuous evaluation: accounting for every checkpoint of a directory once.
 *
 * A checkpoint with bad contents may be on its way in from another host. It is waited for until it
 * has stayed the same for a while, and only then reported. A transient error says nothing about the
 * contents, so the checkpoint keeps its turn. */
#include "eval/continuous_eval.h"

#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/stop.h"
#include "checkpoint/model_dir.h"
#include "eval/checkpoint_eval.h"
#include "train/best.h"
#include "train/retry.h"

/* How long an unreadable file must stay the same: one of full length, a short one that holds up
 * others or the end of the job, and a short one that holds up nothing. */
static const double corrupt_seconds = 2, blocking_seconds = 10, arriving_seconds = 60;

struct suspect {
    bool exists;
    uint64_t step;
    bool truncated;
    struct stat file;
    double since;
};

struct continuous_eval {
    struct run_setup setup;
    enum evaluate_checkpoints which;
    double timeout_seconds;
    bool run_post_eval;

    struct checkpoint_eval checkpoint_eval;
    struct reporter reporter;
    struct step_set accounted;
    struct step_set waiting; /* seen at some time, and perhaps removed since */
    bool locked, completed;
    struct suspect suspect;
    struct retry retry;

    bool scored;
    json_t *best;       /* or NULL */
    bool without_best;  /* its earlier scores are not known, so it cannot name one */
    bool charts_behind; /* TensorBoard may have scores that the owner has withdrawn */
    json_t *warnings;   /* about the data, that have been sent */
};

struct continuous_eval *continuous_eval_new(const struct run_setup *setup, struct error *error) {
    struct spec *spec = spec_new(setup->spec, setup->extensions, error);
    if (!spec)
        return NULL;
    struct continuous_eval *eval = memory_new(1, sizeof *eval);
    *eval = (struct continuous_eval){
        .setup = *setup,
        .which = spec->trainer.evaluate_checkpoints,
        .timeout_seconds = spec->trainer.continuous_eval_timeout,
        .run_post_eval = spec->trainer.run_post_eval,
        .checkpoint_eval = {.setup = &eval->setup},
        .warnings = json_array(),
    };
    checkpoint_eval_init_reporter(&eval->checkpoint_eval, &eval->reporter);
    spec_free(spec);
    return eval;
}

void continuous_eval_free(struct continuous_eval *eval) {
    if (!eval)
        return;
    checkpoint_eval_done(&eval->checkpoint_eval);
    reporter_done(&eval->reporter);
    step_set_done(&eval->accounted);
    step_set_done(&eval->waiting);
    json_decref(eval->best);
    json_decref(eval->warnings);
    free(eval);
}

void continuous_eval_account(struct continuous_eval *eval, uint64_t step) {
    step_set_add(&eval->accounted, step);
    step_set_remove(&eval->waiting, step);
}

void continuous_eval_recall(struct continuous_eval *eval, bool scored, const json_t *best) {
    uint64_t best_step = (uint64_t)json_integer_value(json_object_get(best, "step"));
    eval->scored = scored && eval->accounted.count;
    eval->best = step_set_has(&eval->accounted, best_step) ? json_deep_copy(best) : NULL;
    eval->without_best = eval->scored && !eval->best;
    eval->charts_behind = true;
}

static uint64_t last_accounted(const struct continuous_eval *eval) {
    return eval->accounted.count ? step_set_last(&eval->accounted) : 0;
}

double continuous_eval_timeout_seconds(const struct continuous_eval *eval) {
    return eval->timeout_seconds;
}

static bool list_waiting(struct continuous_eval *eval, struct error *error) {
    const char *model_dir = eval->setup.model_dir;
    struct step_set present = {0};
    bool ok = model_dir_status(model_dir, &eval->locked, &eval->completed, error) &&
              model_dir_steps(model_dir, CHECKPOINTS_FOLDER, "", &present, error);
    for (size_t i = 0; i < present.count; i++)
        if (!step_set_has(&eval->accounted, present.steps[i]))
            step_set_add(&eval->waiting, present.steps[i]);
    step_set_done(&present);
    return ok;
}

static uint64_t next_step(const struct continuous_eval *eval) {
    const struct step_set *waiting = &eval->waiting;
    return eval->which == EVALUATE_LATEST ? step_set_last(waiting) : waiting->steps[0];
}

static struct path next_path(const struct continuous_eval *eval) {
    return model_dir_checkpoint(eval->setup.model_dir, next_step(eval));
}

/* Whether the next checkpoint is the one that could not be read, and is still as it was then. */
static bool is_suspect(const struct continuous_eval *eval, struct stat *now) {
    const struct suspect *suspect = &eval->suspect;
    if (stat(next_path(eval).text, now) != 0)
        *now = (struct stat){0};
    return suspect->exists && suspect->step == next_step(eval) &&
           now->st_ino == suspect->file.st_ino && now->st_size == suspect->file.st_size &&
           clock_seconds(now->st_mtim) == clock_seconds(suspect->file.st_mtim);
}

static bool has_work(const struct continuous_eval *eval) {
    struct stat file;
    if (eval->waiting.count == 0 || !retry_is_due(&eval->retry))
        return false;
    if (!is_suspect(eval, &file))
        return true;
    bool blocking = eval->completed || eval->waiting.count > 1;
    double patience = !eval->suspect.truncated ? corrupt_seconds
                      : blocking               ? blocking_seconds
                                               : arriving_seconds;
    return clock_monotonic() - eval->suspect.since >= patience;
}

static void update_charts(struct continuous_eval *eval) {
    struct error error;
    eval->charts_behind =
        !reporter_withdraw(&eval->reporter, last_accounted(eval), &error) && error.transient;
}

bool continuous_eval_scan(struct continuous_eval *eval, struct backlog *backlog,
                          struct error *error) {
    const struct step_set *waiting = &eval->waiting;
    struct retry *retry = &eval->retry;
    bool listed = list_waiting(eval, error);
    if (!listed && !retry_note(retry, error))
        return false;
    bool ready = listed && has_work(eval);
    if (listed && !waiting->count)
        *retry = (struct retry){0};
    if (listed && eval->charts_behind && !atomic_load(&eval->setup.control->stop))
        update_charts(eval);
    *backlog = (struct backlog){
        .ready = ready || (retry->failing && !retry->warned),
        .unaccounted = waiting->count,
        .next_step = waiting->count ? next_step(eval) : last_accounted(eval) + 1,
        .completed = eval->completed,
        .locked = eval->locked,
        .failing = retry->failing,
        .loaded = eval->checkpoint_eval.experiment != NULL,
    };
    return true;
}

struct eval_ending continuous_eval_ending(const struct continuous_eval *eval,
                                          const struct backlog *backlog,
                                          struct eval_outlook outlook) {
    if (outlook.expects_more || backlog->locked || backlog->failing)
        return (struct eval_ending){.seconds_left = INFINITY};
    if (backlog->unaccounted == 0 && backlog->completed)
        return (struct eval_ending){.due = true};
    if (backlog->unaccounted == 0 && outlook.trainer_stopped)
        return (struct eval_ending){.due = true, .reason = "trainer_stopped"};
    double timeout = eval->timeout_seconds;
    double left = timeout < 0 ? INFINITY : timeout - outlook.quiet_seconds;
    if (left <= 0)
        return (struct eval_ending){.due = true, .reason = "timeout"};
    return (struct eval_ending){.seconds_left = left};
}

static void skip(struct continuous_eval *eval, uint64_t step, const char *reason,
                 const char *message) {
    reporter_send(&eval->reporter, EVENT_CHECKPOINT_SKIPPED, step,
                  json_pack("{s:s, s:o}", "reason", reason, "message", json_text(message)));
    continuous_eval_account(eval, step);
}

static bool score(struct continuous_eval *eval, const struct checkpoint *checkpoint, uint64_t step,
                  struct error *error) {
    struct checkpoint_eval *checkpoint_eval = &eval->checkpoint_eval;
    json_t *results = checkpoint_eval_score(checkpoint_eval, checkpoint, error);
    if (!results)
        return false;
    while (eval->waiting.steps[0] < step)
        skip(eval, eval->waiting.steps[0], "superseded", "a newer one was there");
    checkpoint_eval_warn_of_data(checkpoint_eval, &eval->reporter, step, eval->warnings);
    if (!eval->without_best)
        best_update(&eval->best, results, step, checkpoint_eval->experiment->spec,
                    checkpoint->spec);
    atomic_store(&eval->setup.control->step, step);
    reporter_send_results(&eval->reporter, step, results, json_deep_copy(eval->best));
    continuous_eval_account(eval, step);
    eval->scored = true;
    json_decref(results);
    return true;
}

static bool blames_file(const struct error *error, bool opened) {
    if (error->transient || error->code == ERROR_NO_MEMORY)
        return false;
    return !opened || error->code == ERROR_CORRUPT || error->code == ERROR_TRUNCATED;
}

static bool work_on_next(struct continuous_eval *eval, struct error *error) {
    uint64_t step = next_step(eval);
    struct stat file;
    bool tried_before = is_suspect(eval, &file);
    struct checkpoint *checkpoint = checkpoint_open(next_path(eval).text, error);
    bool opened = checkpoint != NULL;
    bool passed_over = opened && checkpoint_eval_passes_over(&eval->checkpoint_eval, checkpoint);
    bool scored = opened && !passed_over && score(eval, checkpoint, step, error);
    checkpoint_close(checkpoint);

    if (scored)
        return true;
    if (passed_over)
        skip(eval, step, "no_eval_data", "its stage has no set to evaluate on");
    else if (!opened && error->code == ERROR_NOT_FOUND)
        skip(eval, step, "removed", "it was removed before its turn came");
    else if (!blames_file(error, opened))
        return false;
    else if (tried_before)
        skip(eval, step, error->code == ERROR_UNSUPPORTED ? "unsupported" : "corrupt",
             error->message);
    else
        eval->suspect =
            (struct suspect){true, step, error->code == ERROR_TRUNCATED, file, clock_monotonic()};
    return true;
}

/* Notes a failure, and returns whether a later call is to try again. */
static bool postpone(struct continuous_eval *eval, struct error *error) {
    if (!retry_note(&eval->retry, error))
        return false;
    if (!eval->checkpoint_eval.started)
        checkpoint_eval_done(&eval->checkpoint_eval); /* its data may be half read */
    retry_warn(&eval->retry, &eval->reporter, last_accounted(eval));
    return listener_commit(&eval->setup.listener, error);
}

bool continuous_eval_work(struct continuous_eval *eval, struct error *error) {
    retry_warn(&eval->retry, &eval->reporter, last_accounted(eval));
    while (list_waiting(eval, error)) {
        if (!has_work(eval))
            return true;
        if (!check_stop(&eval->setup.control->stop, error))
            return false;
        size_t accounted = eval->accounted.count;
        if (!work_on_next(eval, error))
            break;
        eval->retry = (struct retry){0};
        if (eval->accounted.count == accounted)
            return true; /* chasing a file that is being copied would spin */
        if (!listener_commit(&eval->setup.listener, error))
            return false;
    }
    return postpone(eval, error);
}

void continuous_eval_unload(struct continuous_eval *eval) {
    checkpoint_eval_done(&eval->checkpoint_eval);
}

bool continuous_eval_needs_finish(const struct continuous_eval *eval) {
    return eval->run_post_eval || !eval->scored;
}

struct post_eval {
    struct checkpoint_eval *checkpoint_eval;
    json_t *results;
};

static bool try_post_eval(void *context, bool *final, struct error *error) {
    struct post_eval *post_eval = context;
    struct checkpoint_eval *checkpoint_eval = post_eval->checkpoint_eval;
    struct checkpoint *checkpoint;
    if (checkpoint_eval_open_newest(checkpoint_eval, &checkpoint, error))
        post_eval->results = checkpoint && !checkpoint_eval_passes_over(checkpoint_eval, checkpoint)
                                 ? checkpoint_eval_score(checkpoint_eval, checkpoint, error)
                                 : json_object();
    checkpoint_close(checkpoint);
    checkpoint_eval_done(checkpoint_eval);
    *final = post_eval->results != NULL;
    return *final;
}

static void warn_of_no_scores(struct continuous_eval *eval) {
    size_t seen = eval->accounted.count + eval->waiting.count;
    if (seen)
        reporter_warn(
            &eval->reporter, last_accounted(eval),
            "no checkpoint was scored, of %zu in model_dir; the checkpoint_skipped events say why",
            seen);
    else
        reporter_warn(&eval->reporter, 0,
                      "no checkpoint was scored, since none appeared in model_dir");
}

json_t *continuous_eval_finish(struct continuous_eval *eval, struct error *error) {
    struct post_eval post_eval = {&eval->checkpoint_eval};
    if (eval->run_post_eval && !retry_run(&eval->setup, try_post_eval, &post_eval, error))
        return NULL;
    if (!eval->scored)
        warn_of_no_scores(eval);
    return post_eval.results ? post_eval.results : json_object();
}
