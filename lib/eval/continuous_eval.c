/* Continuous evaluation: accounting for every checkpoint of a directory once.
 *
 * A checkpoint with bad contents may be on its way in from another host. It is waited for until it
 * has stayed the same for a while, and only then reported. A transient error says nothing about the
 * contents, so the checkpoint keeps its turn. */
#include "eval/continuous_eval.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/json.h"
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

struct evaluator {
    struct run_setup setup;
    enum evaluate_checkpoints which;
    double timeout_seconds;
    bool run_post_eval;

    struct scorer scorer;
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

struct evaluator *evaluator_new(const struct run_setup *setup, struct error *error) {
    struct spec *spec = spec_new(setup->spec, setup->extensions, error);
    if (!spec)
        return NULL;
    struct evaluator *evaluator = memory_new(1, sizeof *evaluator);
    *evaluator = (struct evaluator){
        .setup = *setup,
        .which = spec->trainer.evaluate_checkpoints,
        .timeout_seconds = spec->trainer.continuous_eval_timeout,
        .run_post_eval = spec->trainer.run_post_eval,
        .scorer = {.setup = &evaluator->setup},
        .warnings = json_array(),
    };
    scorer_init_reporter(&evaluator->scorer, &evaluator->reporter);
    spec_free(spec);
    return evaluator;
}

void evaluator_free(struct evaluator *evaluator) {
    if (!evaluator)
        return;
    scorer_done(&evaluator->scorer);
    reporter_done(&evaluator->reporter);
    step_set_done(&evaluator->accounted);
    step_set_done(&evaluator->waiting);
    json_decref(evaluator->best);
    json_decref(evaluator->warnings);
    free(evaluator);
}

void evaluator_account(struct evaluator *evaluator, uint64_t step) {
    step_set_add(&evaluator->accounted, step);
    step_set_remove(&evaluator->waiting, step);
}

void evaluator_recall(struct evaluator *evaluator, bool scored, const json_t *best) {
    uint64_t best_step = (uint64_t)json_integer_value(json_object_get(best, "step"));
    evaluator->scored = scored && evaluator->accounted.count;
    evaluator->best = step_set_has(&evaluator->accounted, best_step) ? json_deep_copy(best) : NULL;
    evaluator->without_best = evaluator->scored && !evaluator->best;
    evaluator->charts_behind = true;
}

static uint64_t last_accounted(const struct evaluator *evaluator) {
    return evaluator->accounted.count ? step_set_last(&evaluator->accounted) : 0;
}

double evaluator_timeout_seconds(const struct evaluator *evaluator) {
    return evaluator->timeout_seconds;
}

static bool list_waiting(struct evaluator *evaluator, struct error *error) {
    const char *model_dir = evaluator->setup.model_dir;
    struct step_set present = {0};
    bool ok = model_dir_status(model_dir, &evaluator->locked, &evaluator->completed, error) &&
              model_dir_steps(model_dir, CHECKPOINTS_FOLDER, "", &present, error);
    for (size_t i = 0; i < present.count; i++)
        if (!step_set_has(&evaluator->accounted, present.steps[i]))
            step_set_add(&evaluator->waiting, present.steps[i]);
    step_set_done(&present);
    return ok;
}

static uint64_t next_step(const struct evaluator *evaluator) {
    const struct step_set *waiting = &evaluator->waiting;
    return evaluator->which == EVALUATE_LATEST ? step_set_last(waiting) : waiting->steps[0];
}

static struct path next_path(const struct evaluator *evaluator) {
    return model_dir_checkpoint(evaluator->setup.model_dir, next_step(evaluator));
}

/* Whether the next checkpoint is the one that could not be read, and is still as it was then. */
static bool is_suspect(const struct evaluator *evaluator, struct stat *now) {
    const struct suspect *suspect = &evaluator->suspect;
    if (stat(next_path(evaluator).text, now) != 0)
        *now = (struct stat){0};
    return suspect->exists && suspect->step == next_step(evaluator) &&
           now->st_ino == suspect->file.st_ino && now->st_size == suspect->file.st_size &&
           clock_seconds(now->st_mtim) == clock_seconds(suspect->file.st_mtim);
}

static bool has_work(const struct evaluator *evaluator) {
    struct stat file;
    if (evaluator->waiting.count == 0 || !retry_is_due(&evaluator->retry))
        return false;
    if (!is_suspect(evaluator, &file))
        return true;
    bool blocking = evaluator->completed || evaluator->waiting.count > 1;
    double patience = !evaluator->suspect.truncated ? corrupt_seconds
                      : blocking                    ? blocking_seconds
                                                    : arriving_seconds;
    return clock_monotonic() - evaluator->suspect.since >= patience;
}

static void update_charts(struct evaluator *evaluator) {
    struct error error;
    evaluator->charts_behind =
        !reporter_withdraw(&evaluator->reporter, last_accounted(evaluator), &error) &&
        error.transient;
}

bool evaluator_scan(struct evaluator *evaluator, struct backlog *backlog, struct error *error) {
    const struct step_set *waiting = &evaluator->waiting;
    struct retry *retry = &evaluator->retry;
    bool listed = list_waiting(evaluator, error);
    if (!listed && !retry_note(retry, error))
        return false;
    bool ready = listed && has_work(evaluator);
    if (listed && !waiting->count)
        *retry = (struct retry){0};
    if (listed && evaluator->charts_behind && !atomic_load(&evaluator->setup.control->stop))
        update_charts(evaluator);
    *backlog = (struct backlog){
        .ready = ready || (retry->failing && !retry->warned),
        .unaccounted = waiting->count,
        .next_step = waiting->count ? next_step(evaluator) : last_accounted(evaluator) + 1,
        .completed = evaluator->completed,
        .locked = evaluator->locked,
        .failing = retry->failing,
        .loaded = evaluator->scorer.experiment != NULL,
    };
    return true;
}

static void skip(struct evaluator *evaluator, uint64_t step, const char *reason,
                 const char *message) {
    reporter_send(&evaluator->reporter, EVENT_CHECKPOINT_SKIPPED, step,
                  json_pack("{s:s, s:o}", "reason", reason, "message", json_text(message)));
    evaluator_account(evaluator, step);
}

static bool score(struct evaluator *evaluator, const struct checkpoint *checkpoint, uint64_t step,
                  struct error *error) {
    struct scorer *scorer = &evaluator->scorer;
    json_t *results = scorer_score(scorer, checkpoint, error);
    if (!results)
        return false;
    while (evaluator->waiting.steps[0] < step)
        skip(evaluator, evaluator->waiting.steps[0], "superseded", "a newer one was there");
    scorer_warn_of_data(scorer, &evaluator->reporter, step, evaluator->warnings);
    if (!evaluator->without_best)
        best_update(&evaluator->best, results, step, scorer->experiment->spec, checkpoint->spec);
    atomic_store(&evaluator->setup.control->step, step);
    reporter_send_results(&evaluator->reporter, step, results, json_deep_copy(evaluator->best));
    evaluator_account(evaluator, step);
    evaluator->scored = true;
    json_decref(results);
    return true;
}

static bool blames_file(const struct error *error, bool opened) {
    if (error->transient || error->code == ERROR_NO_MEMORY)
        return false;
    return !opened || error->code == ERROR_CORRUPT || error->code == ERROR_TRUNCATED;
}

static bool work_on_next(struct evaluator *evaluator, struct error *error) {
    uint64_t step = next_step(evaluator);
    struct stat file;
    bool tried_before = is_suspect(evaluator, &file);
    struct checkpoint *checkpoint = checkpoint_open(next_path(evaluator).text, error);
    bool opened = checkpoint != NULL;
    bool passed_over = opened && scorer_passes_over(&evaluator->scorer, checkpoint);
    bool scored = opened && !passed_over && score(evaluator, checkpoint, step, error);
    checkpoint_close(checkpoint);

    if (scored)
        return true;
    if (passed_over)
        skip(evaluator, step, "no_eval_data", "its stage has no set to evaluate on");
    else if (!opened && error->code == ERROR_NOT_FOUND)
        skip(evaluator, step, "removed", "it was removed before its turn came");
    else if (!blames_file(error, opened))
        return false;
    else if (tried_before)
        skip(evaluator, step, error->code == ERROR_UNSUPPORTED ? "unsupported" : "corrupt",
             error->message);
    else
        evaluator->suspect =
            (struct suspect){true, step, error->code == ERROR_TRUNCATED, file, clock_monotonic()};
    return true;
}

static bool commit(const struct evaluator *evaluator, struct error *error) {
    const struct run_listener *listener = &evaluator->setup.listener;
    return !listener->commit || listener->commit(listener->context, error);
}

/* Notes a failure, and returns whether a later call is to try again. */
static bool postpone(struct evaluator *evaluator, struct error *error) {
    if (!retry_note(&evaluator->retry, error))
        return false;
    if (!evaluator->scorer.started)
        scorer_done(&evaluator->scorer); /* its data may be half read */
    retry_warn(&evaluator->retry, &evaluator->reporter, last_accounted(evaluator));
    return commit(evaluator, error);
}

bool evaluator_work(struct evaluator *evaluator, struct error *error) {
    retry_warn(&evaluator->retry, &evaluator->reporter, last_accounted(evaluator));
    while (list_waiting(evaluator, error)) {
        if (!has_work(evaluator))
            return true;
        if (atomic_load(&evaluator->setup.control->stop))
            return fail(error, ERROR_STOPPED, "stopped");
        size_t accounted = evaluator->accounted.count;
        if (!work_on_next(evaluator, error))
            break;
        evaluator->retry = (struct retry){0};
        if (evaluator->accounted.count == accounted)
            return true; /* chasing a file that is being copied would spin */
        if (!commit(evaluator, error))
            return false;
    }
    return postpone(evaluator, error);
}

void evaluator_unload(struct evaluator *evaluator) {
    scorer_done(&evaluator->scorer);
}

bool evaluator_needs_finish(const struct evaluator *evaluator) {
    return evaluator->run_post_eval || !evaluator->scored;
}

struct post_eval {
    struct scorer *scorer;
    json_t *results;
};

static bool try_post_eval(void *context, bool *final, struct error *error) {
    struct post_eval *post_eval = context;
    struct scorer *scorer = post_eval->scorer;
    struct checkpoint *checkpoint;
    if (scorer_open_newest(scorer, &checkpoint, error))
        post_eval->results = checkpoint && !scorer_passes_over(scorer, checkpoint)
                                 ? scorer_score(scorer, checkpoint, error)
                                 : json_object();
    checkpoint_close(checkpoint);
    scorer_done(scorer);
    *final = post_eval->results != NULL;
    return *final;
}

static void warn_of_no_scores(struct evaluator *evaluator) {
    size_t seen = evaluator->accounted.count + evaluator->waiting.count;
    if (seen)
        reporter_warn(
            &evaluator->reporter, last_accounted(evaluator),
            "no checkpoint was scored, of %zu in model_dir; the checkpoint_skipped events say why",
            seen);
    else
        reporter_warn(&evaluator->reporter, 0,
                      "no checkpoint was scored, since none appeared in model_dir");
}

json_t *evaluator_finish(struct evaluator *evaluator, struct error *error) {
    struct post_eval post_eval = {&evaluator->scorer};
    if (evaluator->run_post_eval && !retry_run(&evaluator->setup, try_post_eval, &post_eval, error))
        return NULL;
    if (!evaluator->scored)
        warn_of_no_scores(evaluator);
    return post_eval.results ? post_eval.results : json_object();
}
