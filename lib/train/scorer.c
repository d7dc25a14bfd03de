/* Evaluating stored weights. One thread at a time. */
#include "train/scorer.h"

#include <stdlib.h>

#include "base/text.h"
#include "spec/patch.h"
#include "train/model_dir.h"

void scorer_done(struct scorer *scorer) {
    experiment_free(scorer->experiment);
    json_decref(scorer->completed);
    free(scorer->preprocessing);
    *scorer = (struct scorer){.setup = scorer->setup};
}

/* Where the weights do not fit because the data has another shape, the data is to blame. */
static bool check_fit(const struct stage *stage, const struct checkpoint *checkpoint,
                      struct error *error) {
    struct preprocessing stored;
    struct error unreadable;
    const struct field *trained = stored.fields;
    const struct shape *given = &stage->spec->graph->inputs->shape;
    if (checkpoint_check_weights(checkpoint, stage_params(stage), error))
        return true;
    if (!checkpoint_read_preprocessing(checkpoint, &stored, &unreadable))
        return false;
    preprocessing_done(&stored);
    if (shape_equal(given, &trained[FIELD_INPUTS].shape))
        return false;
    error_set(error, ERROR_BAD_DATA, "its inputs have shape %s, but the model was trained on %s",
              shape_text(given).text, shape_text(&trained[FIELD_INPUTS].shape).text);
    return fail_at(error, stage->spec->data.evals[0].from.path.text, "");
}

bool scorer_passes_over(const struct scorer *scorer, const struct checkpoint *checkpoint) {
    json_t *completed = patch_complete(scorer->setup->spec, checkpoint->spec, checkpoint->stage);
    const json_t *data = json_object_get(completed, "data");
    bool has_sets =
        json_object_get(data, "eval") || json_object_size(json_object_get(data, "evals"));
    json_decref(completed);
    return !has_sets && json_array_size(json_object_get(checkpoint->spec, "stages")) > 1;
}

bool scorer_plan(struct scorer *scorer, const struct checkpoint *checkpoint, struct error *error) {
    json_t *completed = patch_complete(scorer->setup->spec, checkpoint ? checkpoint->spec : NULL,
                                       checkpoint ? checkpoint->stage : 0);
    const char *preprocessing = checkpoint_preprocessing_text(checkpoint);
    if (scorer->experiment && json_equal(completed, scorer->completed) &&
        strcmp(preprocessing, scorer->preprocessing) == 0) {
        json_decref(completed);
    } else {
        scorer_done(scorer);
        scorer->completed = completed;
        scorer->preprocessing = text_new("%s", preprocessing);
        if (!(scorer->experiment = experiment_new(completed, scorer->setup, checkpoint, error)))
            return false;
    }
    return !checkpoint || check_fit(scorer->experiment->stages, checkpoint, error);
}

json_t *scorer_score(struct scorer *scorer, const struct checkpoint *checkpoint,
                     struct error *error) {
    if ((checkpoint && !safetensors_verify(checkpoint->file, error)) ||
        !scorer_plan(scorer, checkpoint, error))
        return NULL;
    struct experiment *experiment = scorer->experiment;
    struct stage *stage = experiment->stages;
    struct run_control *control = scorer->setup->control;
    if (!scorer->started &&
        !(experiment_load(experiment, NULL, &control->stop, error) && stage_start(stage, error)))
        return NULL;
    scorer->started = true;

    struct crew crew = {team_new(experiment->threads), model_useful_threads(stage->model), control};
    bool loaded = checkpoint ? checkpoint_read_weights(checkpoint, stage_params(stage), error)
                             : experiment_initialise(experiment, crew.team, error);
    json_t *results = loaded ? stage_evaluate(stage, &crew, error) : NULL;
    team_free(crew.team);
    return results;
}

bool scorer_open_newest(const struct scorer *scorer, struct checkpoint **checkpoint,
                        struct error *error) {
    const char *model_dir = scorer->setup->model_dir;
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

void scorer_init_reporter(const struct scorer *scorer, struct reporter *reporter) {
    const struct run_setup *setup = scorer->setup;
    reporter_init(reporter, &setup->listener, model_dir_eval_logs(setup->model_dir, setup->owner));
}
