/* Reading a save into a stage and its progress. Owned by the job's thread. */
#include "train/restore.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/json.h"
#include "checkpoint/saves.h"
#include "checkpoint/tensors.h"
#include "checkpoint/weights_export.h"

/* Only a checkpoint of that very step has the best weights. */
static struct checkpoint *open_best(const char *model_dir, uint64_t step, size_t stage,
                                    struct error *error) {
    struct checkpoint *best = save_file_open(
        &(struct save_file){.path = model_dir_checkpoint(model_dir, step), .step = step}, error);
    if (!best || best->stage == stage)
        return best;
    checkpoint_close(best);
    error_set(error, ERROR_CONFLICT, "the best weights are of another stage");
    return NULL;
}

bool restore_look_for_best(struct start *start, const char *model_dir, struct error *error) {
    const struct checkpoint *save = start->checkpoint;
    uint64_t step = progress_stored_best_step(save->progress);
    if (!step || step == save->step || file_exists(model_dir_best(model_dir).text))
        return true;
    struct checkpoint *best = open_best(model_dir, step, save->stage, error);
    start->best_is_lost = !best;
    checkpoint_close(best);
    return !start->best_is_lost || !error->transient;
}

static bool restore_engine(const struct checkpoint *checkpoint, struct engine *engine,
                           struct reporter *reporter, struct error *error) {
    bool found;
    if (!checkpoint_load_weights(checkpoint, engine, error))
        return false;
    if (!checkpoint_load_state(checkpoint, engine, STATE_OPTIMIZER, &found, error))
        return false;
    if (!found)
        reporter_warn(
            reporter, checkpoint->step,
            "the checkpoint was made with another optimizer, so this one starts without state");
    return checkpoint_load_state(checkpoint, engine, STATE_AUXILIARY, &found, error);
}

/* Reads the list if `*there` is set and the checkpoint has all of it, and otherwise clears
 * `*there`. It empties the list. */
static bool restore_list(const struct checkpoint *checkpoint, struct tensor_list *list, bool *there,
                         struct error *error) {
    bool ok = !*there || checkpoint_load_tensors(checkpoint, list, there, error);
    tensor_list_done(list);
    return ok;
}

/* Under another loss or other metrics, the unfinished loop starts its metrics anew. */
static bool restore_loop(const struct checkpoint *checkpoint, struct stage *stage,
                         struct progress *progress, struct error *error) {
    struct tensor_list list = {0};
    bool there = json_members_equal(stage->run->json, checkpoint->spec, "metrics") &&
                 json_members_equal(stage->run->json, checkpoint->spec, "loss");
    tally_list_sums(&stage->loop, &list);
    if (!restore_list(checkpoint, &list, &there, error))
        return false;
    tally_list_scores(&stage->loop, &list);
    if (!restore_list(checkpoint, &list, &there, error))
        return false;
    if (!there) {
        tally_clear(&stage->loop);
        progress->loop_begin = progress->step;
    }
    return true;
}

/* A run that had ended counts its patience anew. The user is warned if the best is forgotten, or if
 * the schedule, which a longer run stretches, jumps. */
static void adapt_to_new_spec(const struct start *start, const struct stage *stage,
                              struct progress *progress, struct reporter *reporter) {
    const struct checkpoint *checkpoint = start->checkpoint;
    if (progress->stopped_early ||
        (progress->step == progress->total_steps && !progress->loop_end_pending)) {
        progress->stopped_early = false;
        progress->stale_evals = 0;
    }
    if (!json_members_equal(stage->run->json, checkpoint->spec, "loss")) {
        reporter_warn(reporter, checkpoint->step,
                      "the checkpoint was made with another loss, so its best is forgotten");
        progress_forget_best(progress);
    }
    const struct engine *engine = stage->engine;
    if (!engine->type->learning_rate)
        return;
    double rate = engine->type->learning_rate(engine, checkpoint->step - 1 - stage->span->begin);
    if (checkpoint->step < stage->span->end &&
        fabs(rate - progress->rate) > 0.01 * fmax(rate, progress->rate))
        reporter_warn(reporter, checkpoint->step,
                      "under this spec the learning rate jumps from %.3g to %.3g", progress->rate,
                      rate);
}

/* The best weights pass through the engine, which then gets those of the save back. */
static bool export_through_engine(const struct checkpoint *best, const struct checkpoint *save,
                                  const struct experiment *experiment, struct saver *saver,
                                  struct error *error) {
    const struct stage *stage = &experiment->stages[save->stage];
    json_t *metadata = checkpoint_describe_model(experiment->spec->json, best->step, save->stage,
                                                 stage->train.dataset);
    holdouts_describe(&experiment->datasets.holdouts, save->stage, metadata);
    const bool ok = checkpoint_load_weights(best, stage->engine, error) &&
                    saver_export_best(saver, stage, metadata, error) &&
                    checkpoint_load_weights(save, stage->engine, error);
    json_decref(metadata);
    return ok;
}

bool restore_best_export(const struct start *start, const struct experiment *experiment,
                         const char *model_dir, const struct progress *progress,
                         struct saver *saver, struct reporter *reporter, struct error *error) {
    if (!progress->best_step || progress->best_step == progress->step ||
        file_exists(model_dir_best(model_dir).text))
        return true;
    size_t index = start->checkpoint->stage;
    struct checkpoint *best = open_best(model_dir, progress->best_step, index, error);
    if (!best)
        return false;
    reporter_warn(reporter, progress->step,
                  "the export of the best weights was gone, and is made again from the checkpoint "
                  "of step %" PRIu64,
                  best->step);
    const struct stage *stage = &experiment->stages[index];
    /* Under an earlier spec, the best may have had another base than the run has now. */
    const bool ok = stage_assets(stage)
                        ? weights_export(best, model_dir_best(model_dir).text, error)
                        : export_through_engine(best, start->checkpoint, experiment, saver, error);
    checkpoint_close(best);
    return ok;
}

static void warn_if_differs(struct reporter *reporter, const struct checkpoint *checkpoint,
                            const char *then, const char *now) {
    if (strcmp(then, now) != 0)
        reporter_warn(reporter, checkpoint->step,
                      "the checkpoint was made by %s and this is %s, so the weights may differ "
                      "by rounding from an unbroken run's",
                      then, now);
}

bool restore_run(const struct start *start, const struct experiment *experiment,
                 struct progress *progress, struct reporter *reporter, struct error *error) {
    const struct checkpoint *checkpoint = start->checkpoint;
    struct stage *stage = &experiment->stages[checkpoint->stage];
    if (!progress_from_json(progress, checkpoint->progress, checkpoint->step,
                            &experiment->spec->trainer))
        return fail(error, ERROR_CORRUPT, "%s does not say how far the run had come",
                    safetensors_name(checkpoint->file));
    if (!restore_engine(checkpoint, stage->engine, reporter, error) ||
        !restore_loop(checkpoint, stage, progress, error))
        return false;

    warn_if_differs(reporter, checkpoint, checkpoint->build, checkpoint_build(stage->engine).text);
    if (*checkpoint->blas)
        warn_if_differs(reporter, checkpoint, checkpoint->blas,
                        stage->engine->type->numerics(stage->engine).library);
    if (!start->own)
        adapt_to_new_spec(start, stage, progress, reporter);
    if (start->best_is_lost && progress->best_step) {
        reporter_warn(reporter, progress->step,
                      "the best weights so far, of step %" PRIu64
                      ", are no longer on the disk, so the best is chosen among those to come",
                      progress->best_step);
        progress->best_step = 0;
    }
    return true;
}
