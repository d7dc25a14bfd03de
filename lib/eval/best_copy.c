/* The weights go from the engine to the file without a snapshot. */
#include "eval/best_copy.h"

#include <stdlib.h>
#include <string.h>

#include "checkpoint/model_dir.h"
#include "checkpoint/weights_export.h"
#include "params/weights.h"
#include "train/best.h"
#include "train/stage_base.h"

/* Writing */

static json_t *describe(const struct run_setup *setup, const struct experiment *experiment,
                        uint64_t step) {
    const struct stage *stage = experiment->stages;
    json_t *metadata =
        checkpoint_describe_model(experiment->spec->json, step, 0, stage_dataset(stage));
    json_t *nothing = json_object();
    json_object_update_new(
        metadata, checkpoint_describe_run(stage->engine, setup->owner, false, nothing, nothing));
    json_decref(nothing);
    return metadata;
}

static bool write_copy(const struct run_setup *setup, const struct experiment *experiment,
                       uint64_t step, struct error *error) {
    const struct stage *stage = experiment->stages;
    struct tree *weights = engine_weights(stage->engine);
    struct tensor_list tensors = {0};
    tree_flatten(weights, WEIGHTS_PREFIX, &tensors);
    if (stage_assets(stage))
        tensor_list_extend(&tensors, &stage_assets(stage)->tensors);
    json_t *metadata = describe(setup, experiment, step);
    const struct tensor_reader reader = stage_tensor_reader(stage);
    const bool ok = safetensors_write_from(model_dir_checkpoint(setup->model_dir, step).text,
                                           tensors.items, tensors.count, metadata, &reader, error);
    json_decref(metadata);
    tensor_list_done(&tensors);
    tree_free(weights);
    return ok;
}

static bool export_copy(const struct run_setup *setup, uint64_t step, struct error *error) {
    struct checkpoint *copy =
        checkpoint_open(model_dir_checkpoint(setup->model_dir, step).text, error);
    const bool ok = copy && weights_export(copy, model_dir_best(setup->model_dir).text, error);
    checkpoint_close(copy);
    return ok;
}

/* Ends the checkpoint first, since the export takes the memory of the weights again. */
static bool keep(const struct run_setup *setup, struct foreign_checkpoint *checkpoint,
                 uint64_t step, struct error *error) {
    const bool written = write_copy(setup, checkpoint->experiment, step, error);
    foreign_checkpoint_done(checkpoint);
    return written && export_copy(setup, step, error);
}

/* Choosing */

static uint64_t step_of(const json_t *best) {
    return (uint64_t)json_integer_value(json_object_get(best, "step"));
}

static bool is_of_step(const json_t *best, uint64_t step) {
    return best && step_of(best) == step;
}

/* The best of those that can still be had. */
static json_t *find_rival(const struct ledger *ledger, const struct ledger_line *rewritten,
                          json_t *results, const struct spec *spec) {
    json_t *best = NULL;
    for (const struct ledger_line *line = ledger->lines; line < ledger->lines + ledger->count;
         line++)
        if (line == rewritten ||
            (line->results && line->entry.stamp && line->entry.stamp == line->settled_stamp))
            best_update(&best, line == rewritten ? results : line->results, line->entry.step, spec,
                        NULL);
    return best;
}

/* Makes `rival` the `*best` if its weights are still those that were scored. */
static bool try_rival(const struct best_contest *contest, json_t *rival, json_t **best,
                      struct error *error) {
    const struct ledger_line *line = ledger_find(contest->ledger, step_of(rival));
    struct foreign_checkpoint checkpoint;
    uint64_t digest;
    const bool loaded = foreign_checkpoint_load(&checkpoint, &line->entry, contest->watch,
                                                contest->setup, &digest, error);
    const bool is_same = loaded && digest == line->digest;
    const bool ok = is_same ? keep(contest->setup, &checkpoint, step_of(rival), error)
                            : loaded || foreign_checkpoint_is_at_fault(error, true);
    foreign_checkpoint_done(&checkpoint);
    if (is_same) {
        json_decref(*best);
        *best = json_incref(rival);
    }
    return ok;
}

bool best_copy_challenge(const struct best_contest *contest, const struct ledger_line *line,
                         json_t *results, struct foreign_checkpoint *checkpoint, json_t **best,
                         struct error *error) {
    const struct spec *spec = checkpoint->experiment->spec;
    const uint64_t step = line->entry.step;
    const bool was_best = is_of_step(contest->holder, step);
    json_t *rival = was_best ? find_rival(contest->ledger, line, results, spec) : NULL;
    *best = was_best ? NULL : json_incref(contest->holder);
    best_update(best, results, step, spec, NULL);
    bool ok = !is_of_step(*best, step) || keep(contest->setup, checkpoint, step, error);
    foreign_checkpoint_done(checkpoint);
    if (ok && rival && !is_of_step(rival, step))
        ok = try_rival(contest, rival, best, error);
    if (!*best) /* the new score is no number, so the copy has stayed */
        *best = json_incref(contest->holder);
    json_decref(rival);
    return ok;
}

/* Tidying up */

/* A copy that somebody has removed stays away. */
static bool restore_export(const struct run_setup *setup, uint64_t step, struct error *error) {
    struct checkpoint *export = checkpoint_peek(model_dir_best(setup->model_dir).text, error);
    const bool is_current = export && export->step == step;
    checkpoint_close(export);
    return is_current || export_copy(setup, step, error) || error->code == ERROR_NOT_FOUND;
}

bool best_copy_keep_only(const struct run_setup *setup, const json_t *best, struct error *error) {
    const uint64_t step = step_of(best);
    struct checkpoint_list copies;
    if (!model_dir_list(setup->model_dir, UINT64_MAX, &copies, error))
        return false;
    bool ok = best ? restore_export(setup, step, error)
                   : file_remove(model_dir_best(setup->model_dir).text, error);
    for (const struct checkpoint_entry *copy = copies.entries;
         ok && copy < copies.entries + copies.count; copy++)
        if ((!best || copy->step != step) &&
            strcmp(copy->owner, setup->owner ? setup->owner : "") == 0)
            ok = file_remove(model_dir_checkpoint(setup->model_dir, copy->step).text, error);
    free(copies.entries);
    return ok;
}
