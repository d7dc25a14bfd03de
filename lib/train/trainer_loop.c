/* The training loop.
 *
 * The steps of a run are grouped into loops. When a loop ends, its metrics are reported, and then
 * the model is evaluated and saved if those are due. The run can be saved for recovery and stopped
 * between any two steps, and during that evaluation. A stop does not wait for a long step to end.
 */
#include <inttypes.h>
#include <math.h>

#include "base/abandon.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/stop.h"
#include "train/best.h"
#include "train/trainer_state.h"

/* Stages */

static bool in_last_stage(const struct trainer *trainer) {
    return trainer->stage_index + 1 == trainer->experiment->stage_count;
}

bool trainer_enter_stage(struct trainer *trainer, size_t index, struct error *error) {
    trainer->stage_index = index;
    trainer->stage = &trainer->experiment->stages[index];
    trainer->span = &trainer->experiment->spans[index];
    trainer->exec.useful_threads = trainer->stage->engine->needs.useful_threads;
    struct abandon_scope scope;
    abandon_scope_begin(&scope, &trainer->setup->control->stop);
    bool ok = stage_start(trainer->stage, error);
    return check_scope_end(&scope, error) && ok;
}

bool trainer_initialise(struct trainer *trainer, struct error *error) {
    struct abandon_scope scope;
    abandon_scope_begin(&scope, &trainer->setup->control->stop);
    struct experiment *experiment = trainer->experiment;
    struct engine *engine = trainer->stage->engine;
    struct team *team = trainer->exec.team;
    bool ok = trainer->stage_index == 0
                  ? experiment_initialise(experiment, team, error)
                  : engine->type->initialise(engine, (uint64_t)experiment->spec->seed, team, error);
    return check_scope_end(&scope, error) && ok;
}

static bool inherit(const struct stage *stage, const struct stage *before, struct error *error) {
    struct tree *inherited = stage_inheritance(stage, before, error);
    bool ok = inherited && engine_copy_weights(stage->engine, before->engine, inherited, error);
    tree_free(inherited);
    return ok;
}

static bool next_stage(struct trainer *trainer, struct error *error) {
    struct stage *finished = trainer->stage;
    if (!trainer_enter_stage(trainer, trainer->stage_index + 1, error))
        return false;
    if (!trainer_initialise(trainer, error) || !inherit(trainer->stage, finished, error) ||
        !trainer_store_base(trainer, error))
        return false;
    if (trainer->stage->train.dataset != finished->train.dataset)
        trainer->progress.position = 0;
    if (best_starts_anew(trainer->stage->spec, finished->spec))
        progress_forget_best(&trainer->progress);
    stage_done(finished);
    trainer_send(trainer, EVENT_STAGE,
                 json_pack("{s:o}", "stage", json_size(trainer->stage_index)));
    return true;
}

/* Loops */

void trainer_time_loop(struct trainer *trainer) {
    const struct span *span = trainer->span;
    uint64_t step = trainer->progress.step;
    uint64_t end =
        size_max(trainer->progress.loop_begin + trainer->settings->steps_per_loop, step + 1);
    const struct cadence *cuts[] = {&span->epochs, &span->evals, &span->checkpoints, &span->keeps};
    for (size_t i = 0; i < COUNT_OF(cuts); i++)
        end = size_min(end, cadence_next(cuts[i], step));
    trainer->loop_end = size_min(end, span->end);
    trainer->timed_from_step = step;
    trainer->timed_from = clock_monotonic();
}

static bool begin_loop(struct trainer *trainer, struct error *error) {
    uint64_t step = trainer->progress.step;
    if (step == trainer->span->end &&
        !collective_agree(trainer->exec.collective, next_stage(trainer, error), error))
        return false;
    if (step == trainer->span->epochs.origin || cadence_hits(&trainer->span->epochs, step))
        trainer_send(trainer, EVENT_EPOCH_BEGIN,
                     json_pack("{s:o}", "epoch", json_size(span_epoch(trainer->span, step))));
    trainer_send(trainer, EVENT_LOOP_BEGIN, NULL);
    trainer_time_loop(trainer);
    return true;
}

static bool take_step(struct trainer *trainer, struct error *error) {
    struct progress *progress = &trainer->progress;
    trainer->abandoned =
        !stage_train(trainer->stage, progress->step, progress->position,
                     progress->step + 1 == trainer->loop_end, &trainer->exec, error);
    if (trainer->abandoned)
        return false;
    const struct engine *engine = trainer->stage->engine;
    if (!isfinite(tally_total_loss(&trainer->stage->loop))) {
        error_set(error, ERROR_DIVERGED, "the loss is no longer finite in step %" PRIu64,
                  progress->step + 1);
        return fail_hint(error, "%s", engine->type->divergence_hint);
    }
    if (engine->type->learning_rate)
        progress->rate = engine->type->learning_rate(engine, progress->step - trainer->span->begin);
    progress->position += stage_step_rows(trainer->stage);
    atomic_store(&trainer->setup->control->step, ++progress->step);
    return true;
}

static void end_loop(struct trainer *trainer) {
    struct progress *progress = &trainer->progress;
    json_t *row = tally_values(&trainer->stage->loop);
    double speed = (double)(progress->step - trainer->timed_from_step) /
                   (clock_monotonic() - trainer->timed_from);
    const struct engine *engine = trainer->stage->engine;
    if (engine->type->learning_rate)
        json_object_set_new(row, "learning_rate", json_measure(progress->rate));
    if (engine->type->add_metrics)
        engine->type->add_metrics(engine, row);
    json_object_set_new(row, "steps_per_second", json_measure(speed));
    json_object_set_new(progress->logs, "train", row);
    trainer_send(trainer, EVENT_LOOP_END, json_pack("{s:O}", "metrics", row));

    tally_clear(&trainer->stage->loop);
    progress->loop_begin = progress->step;
    progress->loop_end_pending = true;
}

static bool evaluate(struct trainer *trainer, struct error *error) {
    struct progress *progress = &trainer->progress;
    json_t *results = stage_evaluate(trainer->stage, &trainer->exec, error);
    if (!results)
        return false;
    progress_record_results(progress, results, trainer->settings, in_last_stage(trainer));
    if (progress->best_step == progress->step)
        progress_set_breakdown(progress, trainer->stage->breakdown);
    progress->stopped_early &= progress->step < trainer->span->end;
    reporter_send_results(&trainer->reporter, progress->step, results,
                          trainer->stage->samples.latest,
                          progress_best(progress, trainer->settings));
    json_decref(results);
    return true;
}

json_t *trainer_describe_epoch(const struct trainer *trainer) {
    return json_pack("{s:o, s:o}", "epoch",
                     json_size(span_epoch(trainer->span, trainer->progress.step - 1)), "metrics",
                     progress_metrics(&trainer->progress));
}

void trainer_end_epoch_if_due(struct trainer *trainer) {
    const struct span *span = trainer->span;
    uint64_t step = trainer->progress.step;
    bool epochs_restart =
        step == span->end && !in_last_stage(trainer) && span[1].epochs.origin == step;
    if ((epochs_restart || cadence_hits(&span->epochs, step)) &&
        step != trainer->reported_epoch_end)
        trainer_send(trainer, EVENT_EPOCH_END, trainer_describe_epoch(trainer));
}

static bool evaluate_and_save(struct trainer *trainer, struct error *error) {
    struct progress *progress = &trainer->progress;
    const struct span *span = trainer->span;
    uint64_t step = progress->step;
    bool boundary = step == span->end;
    bool evaluates = trainer->experiment->spec->job.mode == MODE_TRAIN_AND_EVAL &&
                     trainer->stage->spec->data.eval_count > 0;
    if (evaluates && (boundary || cadence_hits(&span->evals, step)) && !evaluate(trainer, error))
        return false;

    const struct engine *engine = trainer->stage->engine;
    progress->stopped_early |= !boundary && (!evaluates || cadence_hits(&span->evals, step)) &&
                               engine->type->is_finished && engine->type->is_finished(engine);
    progress->loop_end_pending = false;
    if (boundary || progress->stopped_early || cadence_hits(&span->checkpoints, step) ||
        cadence_hits(&span->keeps, step)) {
        if (!trainer_check_weights(trainer, error) ||
            !trainer_start_save(trainer, (struct save){.kind = SAVE_CHECKPOINT}, error))
            return false;
    } else if (progress->best_step == step && !trainer_back_up(trainer, error)) {
        /* The best weights are exported from a save, so that no crash can part the two. */
        return false;
    }
    trainer_end_epoch_if_due(trainer);
    return true;
}

/* The save comes first, so that a trial which is pruned on this event has its best on disk. */
static bool report_rung(struct trainer *trainer, struct error *error) {
    const struct progress *progress = &trainer->progress;
    for (size_t rung = 0; rung < RUNGS_MAX && progress->step > 0; rung++) {
        if (trainer->rung_steps[rung] != progress->step)
            continue;
        if (!trainer_await_save(trainer, error))
            return false;
        trainer_send(trainer, EVENT_RUNG,
                     json_pack("{s:o, s:o}", "rung", json_size(rung), "value",
                               json_measure(progress->best_step ? progress->best_value : NAN)));
        return trainer_commit(trainer, error);
    }
    return true;
}

bool trainer_train(struct trainer *trainer, struct error *error) {
    const struct progress *progress = &trainer->progress;
    for (;;) {
        if (progress->loop_end_pending && !evaluate_and_save(trainer, error))
            return false;
        if (progress->step == progress->total_steps || progress->stopped_early)
            return true;
        if (!report_rung(trainer, error) || !trainer_between_steps(trainer, error) ||
            (progress->step == progress->loop_begin && !begin_loop(trainer, error)) ||
            !take_step(trainer, error))
            return false;
        if (progress->step == trainer->loop_end)
            end_loop(trainer);
    }
}
