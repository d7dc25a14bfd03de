/* Comparing a spec with a checkpoint's. It reads no tensors. */
#include "train/compatibility.h"

#include <inttypes.h>

#include "base/json.h"
#include "checkpoint/model_dir.h"
#include "checkpoint/tensors.h"
#include "spec/patch.h"
#include "train/one_template.h"

/* The stored model goes through this release's reader too, so that it gets any newer defaults. */
static bool check_same_model(const struct stage *stage, const struct checkpoint *checkpoint,
                             struct error *error) {
    json_t *flat = patch_complete(NULL, checkpoint->spec, checkpoint->stage);
    const struct engine_spec stored = {
        .type = stage->spec->engine.type,
        .model = json_object_get(flat, "model"),
        .extensions = stage->run->extensions,
    };
    struct error unreadable;
    engine_free(engine_new(&stored, &unreadable));
    const char *key = stored.type->model_key;
    json_t *theirs = json_object_get(stored.model, key);
    const json_t *ours = json_object_get(stage->spec->engine.model, key);
    const char *length = stored.type->length_key;
    if (length)
        json_object_set_new(theirs, length, json_deep_copy(json_object_get(ours, length)));
    size_t index = 0;
    while (json_equal(json_array_get(ours, index), json_array_get(theirs, index)))
        index++;
    bool same = json_equal(ours, theirs);
    const bool same_scale =
        json_members_equal(json_object_get(stored.model, "lora"),
                           json_object_get(stage->spec->engine.model, "lora"), "alpha");
    json_decref(flat);
    if (same && same_scale)
        return true;
    error_set(error, ERROR_CONFLICT, "differs from the model in the checkpoint of step %" PRIu64,
              checkpoint->step);
    if (same)
        return fail_at(error, "model.lora", "alpha");
    return fail_at(error, "model",
                   json_is_array(ours) ? key_path("%s[%zu]", key, index).text : key);
}

/* Another seed would hold out examples that have been trained on. */
static bool check_same_split(const struct stage *stage, const struct checkpoint *checkpoint,
                             struct error *error) {
    bool drawn = stage->train.scattered || stage->folds.count ||
                 data_spec_splits_at_random(&stage->spec->data);
    if (!drawn || json_members_equal(stage->run->json, checkpoint->spec, "seed"))
        return true;
    error_set(error, ERROR_CONFLICT,
              "differs from the checkpoint's, which drew the held-out fraction");
    return fail_at(error, "seed", "");
}

static bool check_same_columns(const struct stage *stage, const struct checkpoint *checkpoint,
                               struct error *error) {
    json_t *flat = patch_complete(NULL, checkpoint->spec, checkpoint->stage);
    const char *key = data_spec_changed_meaning(json_object_get(stage->spec->json, "data"),
                                                json_object_get(flat, "data"));
    json_decref(flat);
    if (!key)
        return true;
    error_set(error, ERROR_CONFLICT,
              "differs from the checkpoint's, whose preprocessing the run has to keep");
    return fail_at(error, "data", key);
}

bool resume_check_compatible(const struct experiment *experiment,
                             const struct checkpoint *checkpoint, const char *model_dir, bool own,
                             struct error *error) {
    uint64_t step = checkpoint->step, total = experiment_total_steps(experiment);
    /* A run that was stopped after its last step still has its ending to do. */
    if (step > total || (step == total && !own && model_dir_is_complete(model_dir))) {
        error_set(error, ERROR_CONFLICT,
                  "no steps are left: the run has %" PRIu64 " and the checkpoint is at %" PRIu64,
                  total, step);
        error_locate(error, "trainer", "train_steps");
        return fail_hint(error, "train_steps is the length of the whole run; raise it to go on");
    }
    size_t index = checkpoint->stage;
    if (index >= experiment->stage_count || step <= experiment->spans[index].begin ||
        step > experiment->spans[index].end) {
        error_set(error, ERROR_CONFLICT,
                  "the checkpoint has step %" PRIu64 " in stage %zu, and "
                  "this spec does not",
                  step, index);
        return fail_at(error, "stages", "");
    }
    const struct stage *stage = &experiment->stages[index];
    return check_same_columns(stage, checkpoint, error) &&
           (own ||
            one_template_check_kept(stage_dataset(stage), experiment->probe.stored, error)) &&
           checkpoint_match_weights(checkpoint, stage->engine, error) &&
           check_same_model(stage, checkpoint, error) && check_same_split(stage, checkpoint, error);
}
