/* Continuous evaluation: accounting for every checkpoint of a directory once.
 *
 * A checkpoint that cannot be read may be on its way in from another host. It is waited for until
 * it has stayed the same for a while, and only then reported. */
#include "train/evaluator.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/json.h"
#include "train/model_dir.h"
#include "train/scorer.h"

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
    bool completed;
    struct suspect suspect;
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
    free(evaluator);
}

void evaluator_account(struct evaluator *evaluator, uint64_t step) {
    step_set_add(&evaluator->accounted, step);
    step_set_remove(&evaluator->waiting, step);
}

double evaluator_timeout_seconds(const struct evaluator *evaluator) {
    return evaluator->timeout_seconds;
}

static bool list_waiting(struct evaluator *evaluator, struct error *error) {
    const char *model_dir = evaluator->setup.model_dir;
    evaluator->completed = model_dir_is_complete(model_dir);
    struct step_set present = {0};
    bool ok = model_dir_steps(model_dir, CHECKPOINTS_FOLDER, "", &present, error);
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
    if (evaluator->waiting.count == 0)
        return false;
    if (!is_suspect(evaluator, &file))
        return true;
    bool blocking = evaluator->completed || evaluator->waiting.count > 1;
    double patience = !evaluator->suspect.truncated ? corrupt_seconds
                      : blocking                    ? blocking_seconds
                                                    : arriving_seconds;
    return clock_monotonic() - evaluator->suspect.since >= patience;
}

/* 0 if the checkpoint cannot tell; evaluator_work will then say why. */
static size_t memory_needed(struct evaluator *evaluator) {
    struct error error;
    if (!evaluator->scorer.experiment) {
        struct checkpoint *checkpoint = checkpoint_open(next_path(evaluator).text, &error);
        if (checkpoint)
            (void)scorer_plan(&evaluator->scorer, checkpoint, &error);
        checkpoint_close(checkpoint);
    }
    return evaluator->scorer.experiment ? experiment_memory_bytes(evaluator->scorer.experiment) : 0;
}

bool evaluator_scan(struct evaluator *evaluator, struct backlog *backlog, struct error *error) {
    bool locked = model_dir_is_locked(evaluator->setup.model_dir);
    if (!list_waiting(evaluator, error))
        return false;
    const struct step_set *waiting = &evaluator->waiting, *accounted = &evaluator->accounted;
    bool ready = has_work(evaluator);
    *backlog = (struct backlog){
        .ready = ready,
        .unaccounted = waiting->count,
        .next_step = waiting->count     ? next_step(evaluator)
                     : accounted->count ? step_set_last(accounted) + 1
                                        : 0,
        .completed = evaluator->completed,
        .locked = locked,
        .memory_bytes = ready ? memory_needed(evaluator) : 0,
    };
    return true;
}

static void skip(struct evaluator *evaluator, uint64_t step, const char *reason,
                 const char *message) {
    reporter_send(&evaluator->reporter, EVENT_CHECKPOINT_SKIPPED, step,
                  json_pack("{s:s, s:o}", "reason", reason, "message", json_text(message)));
    evaluator_account(evaluator, step);
}

static bool work_on_next(struct evaluator *evaluator, struct error *error) {
    uint64_t step = next_step(evaluator);
    struct stat file;
    bool tried_before = is_suspect(evaluator, &file);
    struct checkpoint *checkpoint = checkpoint_open(next_path(evaluator).text, error);
    bool opened = checkpoint != NULL;
    bool passed_over = opened && scorer_passes_over(&evaluator->scorer, checkpoint);
    json_t *results =
        opened && !passed_over ? scorer_score(&evaluator->scorer, checkpoint, error) : NULL;
    checkpoint_close(checkpoint);

    if (results) {
        while (evaluator->waiting.steps[0] < step)
            skip(evaluator, evaluator->waiting.steps[0], "superseded", "a newer one was there");
        atomic_store(&evaluator->setup.control->step, step);
        reporter_send_results(&evaluator->reporter, step, results, NULL);
        evaluator_account(evaluator, step);
        json_decref(results);
    } else if (passed_over) {
        skip(evaluator, step, "no_eval_data", "its stage has no set to evaluate on");
    } else if (!opened && error->code == ERROR_NOT_FOUND) {
        skip(evaluator, step, "removed", "it was removed before its turn came");
    } else if (!opened || error->code == ERROR_CORRUPT || error->code == ERROR_TRUNCATED) {
        if (tried_before)
            skip(evaluator, step, error->code == ERROR_UNSUPPORTED ? "unsupported" : "corrupt",
                 error->message);
        else
            evaluator->suspect = (struct suspect){true, step, error->code == ERROR_TRUNCATED, file,
                                                  clock_monotonic()};
    } else {
        return false;
    }
    return true;
}

bool evaluator_work(struct evaluator *evaluator, struct error *error) {
    const struct run_listener *listener = &evaluator->setup.listener;
    while (list_waiting(evaluator, error)) {
        if (!has_work(evaluator))
            return true;
        if (atomic_load(&evaluator->setup.control->stop))
            return fail(error, ERROR_STOPPED, "stopped");
        size_t accounted = evaluator->accounted.count;
        if (!work_on_next(evaluator, error))
            return false;
        if (evaluator->accounted.count == accounted)
            return true; /* chasing a file that is being copied would spin */
        if (listener->commit && !listener->commit(listener->context, error))
            return false;
    }
    return false;
}

void evaluator_unload(struct evaluator *evaluator) {
    scorer_done(&evaluator->scorer);
}

bool evaluator_wants_post_eval(const struct evaluator *evaluator) {
    return evaluator->run_post_eval;
}

json_t *evaluator_post_eval(struct evaluator *evaluator, struct error *error) {
    struct checkpoint *checkpoint = NULL;
    if (evaluator->run_post_eval && !scorer_open_newest(&evaluator->scorer, &checkpoint, error))
        return NULL;
    json_t *results = checkpoint && !scorer_passes_over(&evaluator->scorer, checkpoint)
                          ? scorer_score(&evaluator->scorer, checkpoint, error)
                          : json_object();
    checkpoint_close(checkpoint);
    return results;
}
