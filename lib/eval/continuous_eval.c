/* Continuous evaluation: accounting for every checkpoint of an origin once, and waiting out errors
 * that are transient. */
#include "eval/continuous_eval.h"

#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/stop.h"
#include "eval/evaluator.h"

static const double rescan_seconds = 1;

struct continuous_eval *continuous_eval_new(const struct run_setup *setup, struct error *error) {
    struct spec *spec = spec_new(setup->spec, setup->extensions, error);
    if (!spec)
        return NULL;
    const struct checkpoint_origin *origin = spec->job.watches ? &foreign_origin : &own_origin;
    struct continuous_eval *eval = memory_new(1, sizeof *eval);
    *eval = (struct continuous_eval){
        .origin = origin,
        .state = memory_new(1, origin->state_size),
        .setup = *setup,
        .spec = spec,
        .checkpoint_eval = {.setup = &eval->setup},
        .warnings = json_array(),
    };
    checkpoint_eval_init_reporter(&eval->checkpoint_eval, &eval->reporter);
    return eval;
}

void continuous_eval_free(struct continuous_eval *eval) {
    if (!eval)
        return;
    eval->origin->release(eval->state);
    free(eval->state);
    checkpoint_eval_done(&eval->checkpoint_eval);
    reporter_done(&eval->reporter);
    step_set_done(&eval->accounted);
    json_decref(eval->best);
    json_decref(eval->warnings);
    spec_free(eval->spec);
    free(eval);
}

/* Accounting */

void continuous_eval_account(struct continuous_eval *eval, uint64_t step) {
    step_set_add(&eval->accounted, step);
}

void continuous_eval_recall(struct continuous_eval *eval, bool scored, const json_t *best) {
    uint64_t best_step = (uint64_t)json_integer_value(json_object_get(best, "step"));
    eval->scored = scored && eval->accounted.count;
    eval->best = step_set_has(&eval->accounted, best_step) ? json_deep_copy(best) : NULL;
    eval->without_best = eval->scored && !eval->best;
    eval->charts_behind = true;
}

uint64_t evaluator_last_step(const struct continuous_eval *eval) {
    return eval->accounted.count ? step_set_last(&eval->accounted) : 0;
}

void evaluator_report_scores(struct continuous_eval *eval, uint64_t step, json_t *results,
                             const json_t *samples) {
    atomic_store(&eval->setup.control->step, step);
    reporter_send_results(&eval->reporter, step, results, samples, json_deep_copy(eval->best));
    continuous_eval_account(eval, step);
    eval->scored = true;
}

void evaluator_report_skip(struct continuous_eval *eval, uint64_t step, const char *reason,
                           const char *message) {
    reporter_send(&eval->reporter, EVENT_CHECKPOINT_SKIPPED, step,
                  json_pack("{s:s, s:o}", "reason", reason, "message", json_text(message)));
    continuous_eval_account(eval, step);
}

/* Scanning and working */

static bool list(struct continuous_eval *eval, struct backlog *backlog, struct error *error) {
    *backlog = (struct backlog){.rescan_seconds = rescan_seconds};
    return eval->origin->list(eval, backlog, error);
}

bool continuous_eval_scan(struct continuous_eval *eval, struct backlog *backlog,
                          struct error *error) {
    struct retry *retry = &eval->retry;
    const bool listed = list(eval, backlog, error);
    if (!listed && !retry_note(retry, error))
        return false;
    if (listed && !backlog->unaccounted && !backlog->ready)
        *retry = (struct retry){0};
    backlog->ready = (backlog->ready && retry_is_due(retry)) || (retry->failing && !retry->warned);
    backlog->failing = retry->failing;
    backlog->loaded = eval->checkpoint_eval.experiment != NULL;
    return true;
}

/* Notes a failure, and returns whether a later call is to try again. */
static bool postpone(struct continuous_eval *eval, struct error *error) {
    if (!retry_note(&eval->retry, error))
        return false;
    if (!eval->checkpoint_eval.started)
        checkpoint_eval_done(&eval->checkpoint_eval); /* its data may be half read */
    retry_warn(&eval->retry, &eval->reporter, evaluator_last_step(eval));
    return listener_commit(&eval->setup.listener, error);
}

bool continuous_eval_work(struct continuous_eval *eval, struct error *error) {
    retry_warn(&eval->retry, &eval->reporter, evaluator_last_step(eval));
    for (struct backlog backlog; list(eval, &backlog, error);) {
        if (!backlog.ready || !retry_is_due(&eval->retry))
            return true;
        if (!check_stop(&eval->setup.control->stop, error))
            return false;
        bool progressed;
        if (!eval->origin->work(eval, &progressed, error))
            break;
        eval->retry = (struct retry){0};
        if (!progressed)
            return true;
        if (!listener_commit(&eval->setup.listener, error))
            return false;
    }
    return postpone(eval, error);
}

void continuous_eval_unload(struct continuous_eval *eval) {
    checkpoint_eval_done(&eval->checkpoint_eval);
}

/* Ending */

double continuous_eval_timeout_seconds(const struct continuous_eval *eval) {
    return eval->spec->trainer.continuous_eval_timeout;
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
    double timeout = continuous_eval_timeout_seconds(eval);
    double left = timeout < 0 ? INFINITY : timeout - outlook.quiet_seconds;
    if (left <= 0)
        return (struct eval_ending){.due = true, .reason = "timeout"};
    return (struct eval_ending){.seconds_left = left};
}

bool continuous_eval_needs_finish(const struct continuous_eval *eval) {
    return eval->spec->trainer.run_post_eval || !eval->scored;
}

static void warn_of_no_scores(struct continuous_eval *eval) {
    struct backlog backlog;
    struct error unreadable;
    (void)list(eval, &backlog, &unreadable);
    const size_t seen = eval->accounted.count + backlog.unaccounted;
    if (seen)
        reporter_warn(
            &eval->reporter, evaluator_last_step(eval),
            "no checkpoint was scored, of %zu in %s; the checkpoint_skipped events say why", seen,
            eval->origin->place);
    else
        reporter_warn(&eval->reporter, 0, "no checkpoint was scored, since none appeared in %s",
                      eval->origin->place);
}

json_t *continuous_eval_finish(struct continuous_eval *eval, struct error *error) {
    json_t *post_eval =
        eval->spec->trainer.run_post_eval ? eval->origin->score_newest(eval, error) : json_object();
    if (post_eval && !eval->scored)
        warn_of_no_scores(eval);
    return post_eval;
}
