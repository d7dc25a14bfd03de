/* Evaluating stored weights. One thread at a time. */
#include "eval/checkpoint_eval.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/abandon.h"
#include "base/stop.h"
#include "base/text.h"
#include "checkpoint/model_dir.h"
#include "checkpoint/tensors.h"
#include "spec/patch.h"

void checkpoint_eval_done(struct checkpoint_eval *eval) {
    experiment_free(eval->experiment);
    json_decref(eval->completed);
    *eval = (struct checkpoint_eval){.setup = eval->setup};
}

/* Where the weights do not fit because the data has another shape, the data is to blame. */
static bool check_fit(const struct stage *stage, const struct checkpoint *checkpoint,
                      struct error *error) {
    if (checkpoint_match_weights(checkpoint, stage->engine, error))
        return true;
    struct error unreadable;
    struct preprocessor *stored = checkpoint_read_preprocessor(checkpoint, &unreadable);
    if (!stored)
        return false;
    const struct shape trained = stored->fields[FIELD_INPUTS].shape;
    const struct shape *given = &stage->engine->fields[FIELD_INPUTS].shape;
    preprocessor_unref(stored);
    if (shape_equal(given, &trained))
        return false;
    error_set(error, ERROR_BAD_DATA, "its inputs have shape %s, but the model was trained on %s",
              shape_text(given).text, shape_text(&trained).text);
    return fail_at(error, stage->spec->data.evals[0].from.path.text, "");
}

bool checkpoint_eval_passes_over(const struct checkpoint_eval *eval,
                                 const struct checkpoint *checkpoint) {
    json_t *completed = patch_complete(eval->setup->spec, checkpoint->spec, checkpoint->stage);
    const json_t *data = json_object_get(completed, "data");
    bool has_sets =
        json_object_get(data, "eval") || json_object_size(json_object_get(data, "evals"));
    json_decref(completed);
    return !has_sets && json_array_size(json_object_get(checkpoint->spec, "stages")) > 1;
}

static uint64_t hash_origin(const struct checkpoint *checkpoint) {
    const char *preprocessing = checkpoint_preprocessing_text(checkpoint);
    const char *lineage = checkpoint ? safetensors_metadata(checkpoint->file, LINEAGE_KEY) : NULL;
    uint64_t hash = XXH3_64bits(preprocessing, strlen(preprocessing));
    return lineage ? XXH3_64bits_withSeed(lineage, strlen(lineage), hash) : hash;
}

bool checkpoint_eval_plan(struct checkpoint_eval *eval, const struct checkpoint *checkpoint,
                          struct error *error) {
    json_t *completed = patch_complete(eval->setup->spec, checkpoint ? checkpoint->spec : NULL,
                                       checkpoint ? checkpoint->stage : 0);
    uint64_t origin = hash_origin(checkpoint);
    if (eval->experiment && json_equal(completed, eval->completed) && origin == eval->origin) {
        json_decref(completed);
    } else {
        checkpoint_eval_done(eval);
        eval->completed = completed;
        eval->origin = origin;
        if (!(eval->experiment = experiment_new(completed, eval->setup, checkpoint, error)))
            return false;
    }
    return !checkpoint || check_fit(eval->experiment->stages, checkpoint, error);
}

static bool initialise(const struct checkpoint_eval *eval, struct team *team, struct error *error) {
    struct abandon_scope scope;
    abandon_scope_begin(&scope, &eval->setup->control->stop);
    bool ok = experiment_initialise(eval->experiment, team, error);
    return check_scope_end(&scope, error) && ok;
}

static bool start(struct checkpoint_eval *eval, struct error *error) {
    struct experiment *experiment = eval->experiment;
    if (!eval->started)
        eval->started = experiment_load(experiment, NULL, &eval->setup->control->stop, error) &&
                        stage_start(experiment->stages, error);
    return eval->started;
}

bool checkpoint_eval_load(struct checkpoint_eval *eval, const struct checkpoint *checkpoint,
                          struct error *error) {
    return safetensors_verify(checkpoint->file, error) &&
           checkpoint_eval_plan(eval, checkpoint, error) && start(eval, error) &&
           checkpoint_load_weights(checkpoint, eval->experiment->stages->engine, error);
}

json_t *checkpoint_eval_score(struct checkpoint_eval *eval, const struct checkpoint *checkpoint,
                              struct error *error) {
    if (checkpoint ? !checkpoint_eval_load(eval, checkpoint, error)
                   : !checkpoint_eval_plan(eval, NULL, error) || !start(eval, error))
        return NULL;
    struct stage *stage = eval->experiment->stages;
    struct exec_context exec = {team_new(eval->experiment->threads),
                                stage->engine->needs.useful_threads, eval->setup->control};
    json_t *results = checkpoint || initialise(eval, exec.team, error)
                          ? stage_evaluate(stage, &exec, error)
                          : NULL;
    team_free(exec.team);
    return results;
}

void checkpoint_eval_warn_of_data(const struct checkpoint_eval *eval, struct reporter *reporter,
                                  uint64_t step, json_t *told) {
    json_t *warnings = dataset_registry_warnings(&eval->experiment->datasets);
    reporter_warn_once(reporter, step, warnings, told);
    json_decref(warnings);
}

bool checkpoint_eval_open_newest(const struct checkpoint_eval *eval, struct checkpoint **checkpoint,
                                 struct error *error) {
    const char *model_dir = eval->setup->model_dir;
    struct step_set steps = {0};
    bool ok = model_dir_steps(model_dir, CHECKPOINTS_FOLDER, "", &steps, error);
    *checkpoint = NULL;
    if (ok && steps.count) {
        *checkpoint =
            checkpoint_open(model_dir_checkpoint(model_dir, step_set_last(&steps)).text, error);
        ok = *checkpoint != NULL;
    }
    step_set_done(&steps);
    return ok;
}

/* Names the newest few. */
static void hint_at_steps(const char *model_dir, struct error *error) {
    enum {
        NAMED_MAX = 10
    };
    struct step_set steps = {0};
    struct error unreadable;
    if (model_dir_steps(model_dir, CHECKPOINTS_FOLDER, "", &steps, &unreadable))
        error_set_hint(error, "%s",
                       steps.count ? "its newest are of the steps" : "it has none yet");
    for (size_t i = 0; i < size_min(steps.count, NAMED_MAX); i++)
        text_append(error->hint, sizeof error->hint, "%s %" PRIu64, i ? "," : "",
                    steps.steps[steps.count - 1 - i]);
    step_set_done(&steps);
}

bool checkpoint_eval_open_chosen(const struct checkpoint_eval *eval,
                                 struct chosen_checkpoint chosen, struct checkpoint **checkpoint,
                                 struct error *error) {
    if (chosen.choice == CHECKPOINT_LATEST)
        return checkpoint_eval_open_newest(eval, checkpoint, error);
    const char *model_dir = eval->setup->model_dir;
    bool best = chosen.choice == CHECKPOINT_BEST;
    struct path path =
        best ? model_dir_best(model_dir) : model_dir_checkpoint(model_dir, chosen.step);
    *checkpoint = checkpoint_open(path.text, error);
    if (*checkpoint || error->code != ERROR_NOT_FOUND)
        return *checkpoint != NULL;
    if (best) {
        error_set_key(error, "trainer", "checkpoint", "model_dir has no best weights");
        return fail_hint(
            error, "a run has them once it has evaluated; \"latest\" is its newest checkpoint");
    }
    error_set_key(error, "trainer", "checkpoint", "model_dir has no checkpoint of step %zu",
                  chosen.step);
    hint_at_steps(model_dir, error);
    return false;
}

void checkpoint_eval_init_reporter(const struct checkpoint_eval *eval, struct reporter *reporter) {
    const struct run_setup *setup = eval->setup;
    reporter_init(reporter, &setup->listener, model_dir_eval_logs(setup->model_dir, setup->owner));
}
