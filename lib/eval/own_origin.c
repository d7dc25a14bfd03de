/* The checkpoints that traind writes to a model directory, in the order of their steps.
 *
 * A checkpoint with bad contents may be on its way in from another host. It is waited for until it
 * has stayed the same for a while, and only then reported. A transient error says nothing about the
 * contents, so the checkpoint keeps its turn. */
#include <sys/stat.h>

#include "base/clock.h"
#include "checkpoint/model_dir.h"
#include "eval/evaluator.h"
#include "train/best.h"

/* How long an unreadable file must stay the same: one of full length, a short one that holds up
 * others or the end of the job, and a short one that holds up nothing. */
static const double corrupt_seconds = 2, blocking_seconds = 10, arriving_seconds = 60;

struct own_checkpoints {
    struct step_set waiting; /* seen at some time, and perhaps removed since */
    struct suspect {
        bool exists;
        uint64_t step;
        bool truncated;
        struct stat file;
        double since;
    } suspect;
};

static void release(void *state) {
    step_set_done(&((struct own_checkpoints *)state)->waiting);
}

static uint64_t next_step(const struct continuous_eval *eval) {
    const struct own_checkpoints *own = eval->state;
    return eval->spec->trainer.evaluate_checkpoints == EVALUATE_LATEST
               ? step_set_last(&own->waiting)
               : own->waiting.steps[0];
}

static struct path next_path(const struct continuous_eval *eval) {
    return model_dir_checkpoint(eval->setup.model_dir, next_step(eval));
}

/* Whether the next checkpoint is the one that could not be read, and is still as it was then. */
static bool is_suspect(const struct continuous_eval *eval, struct stat *now) {
    const struct suspect *suspect = &((const struct own_checkpoints *)eval->state)->suspect;
    if (stat(next_path(eval).text, now) != 0)
        *now = (struct stat){0};
    return suspect->exists && suspect->step == next_step(eval) &&
           now->st_ino == suspect->file.st_ino && now->st_size == suspect->file.st_size &&
           clock_seconds(now->st_mtim) == clock_seconds(suspect->file.st_mtim);
}

static bool has_work(const struct continuous_eval *eval, bool completed) {
    const struct own_checkpoints *own = eval->state;
    struct stat file;
    if (own->waiting.count == 0)
        return false;
    if (!is_suspect(eval, &file))
        return true;
    bool blocking = completed || own->waiting.count > 1;
    double patience = !own->suspect.truncated ? corrupt_seconds
                      : blocking              ? blocking_seconds
                                              : arriving_seconds;
    return clock_monotonic() - own->suspect.since >= patience;
}

static void update_charts(struct continuous_eval *eval) {
    struct error error;
    eval->charts_behind =
        !reporter_withdraw(&eval->reporter, evaluator_last_step(eval), &error) && error.transient;
}

static bool list(struct continuous_eval *eval, struct backlog *backlog, struct error *error) {
    struct step_set *waiting = &((struct own_checkpoints *)eval->state)->waiting, present = {0};
    const char *model_dir = eval->setup.model_dir;
    bool ok = model_dir_status(model_dir, &backlog->locked, &backlog->completed, error) &&
              model_dir_steps(model_dir, CHECKPOINTS_FOLDER, "", &present, error);
    for (size_t i = 0; i < present.count; i++)
        if (!step_set_has(&eval->accounted, present.steps[i]))
            step_set_add(waiting, present.steps[i]);
    step_set_done(&present);
    if (ok && eval->charts_behind && !atomic_load(&eval->setup.control->stop))
        update_charts(eval);
    backlog->ready = ok && has_work(eval, backlog->completed);
    backlog->unaccounted = waiting->count;
    backlog->next_step = waiting->count ? next_step(eval) : evaluator_last_step(eval) + 1;
    return ok;
}

static void skip(struct continuous_eval *eval, uint64_t step, const char *reason,
                 const char *message) {
    evaluator_report_skip(eval, step, reason, message);
    step_set_remove(&((struct own_checkpoints *)eval->state)->waiting, step);
}

static bool score(struct continuous_eval *eval, const struct checkpoint *checkpoint, uint64_t step,
                  struct error *error) {
    struct step_set *waiting = &((struct own_checkpoints *)eval->state)->waiting;
    struct checkpoint_eval *checkpoint_eval = &eval->checkpoint_eval;
    json_t *results = checkpoint_eval_score(checkpoint_eval, checkpoint, error);
    if (!results)
        return false;
    while (waiting->steps[0] < step)
        skip(eval, waiting->steps[0], "superseded", "a newer one was there");
    checkpoint_eval_warn_of_data(checkpoint_eval, &eval->reporter, step, eval->warnings);
    if (!eval->without_best)
        best_update(&eval->best, results, step, checkpoint_eval->experiment->spec,
                    checkpoint->spec);
    evaluator_report_scores(eval, step, results,
                            checkpoint_eval->experiment->stages->samples.latest);
    step_set_remove(waiting, step);
    json_decref(results);
    return true;
}

static bool blames_file(const struct error *error, bool opened) {
    if (error->transient || error->code == ERROR_NO_MEMORY)
        return false;
    return !opened || error->code == ERROR_CORRUPT || error->code == ERROR_TRUNCATED;
}

static bool work(struct continuous_eval *eval, bool *progressed, struct error *error) {
    struct own_checkpoints *own = eval->state;
    uint64_t step = next_step(eval);
    struct stat file;
    bool tried_before = is_suspect(eval, &file);
    struct checkpoint *checkpoint = checkpoint_open(next_path(eval).text, error);
    bool opened = checkpoint != NULL;
    bool passed_over = opened && checkpoint_eval_passes_over(&eval->checkpoint_eval, checkpoint);
    *progressed = opened && !passed_over && score(eval, checkpoint, step, error);
    checkpoint_close(checkpoint);

    if (*progressed)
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
        own->suspect =
            (struct suspect){true, step, error->code == ERROR_TRUNCATED, file, clock_monotonic()};
    /* Chasing a file that is being copied would spin. */
    *progressed = step_set_has(&eval->accounted, step);
    return true;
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

static json_t *score_newest(struct continuous_eval *eval, struct error *error) {
    struct post_eval post_eval = {&eval->checkpoint_eval};
    return retry_run(&eval->setup, try_post_eval, &post_eval, error) ? post_eval.results : NULL;
}

const struct checkpoint_origin own_origin = {
    .place = "model_dir",
    .state_size = sizeof(struct own_checkpoints),
    .release = release,
    .list = list,
    .work = work,
    .score_newest = score_newest,
};
