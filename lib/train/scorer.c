/* Evaluating stored weights. One thread at a time. */
#include "train/scorer.h"

#include "spec/patch.h"
#include "train/model_dir.h"

void scorer_done(struct scorer *scorer) {
    experiment_free(scorer->experiment);
    json_decref(scorer->completed);
    *scorer = (struct scorer){.setup = scorer->setup};
}

bool scorer_plan(struct scorer *scorer, const struct checkpoint *checkpoint, struct error *error) {
    json_t *completed = patch_complete(scorer->setup->spec, checkpoint ? checkpoint->spec : NULL,
                                       checkpoint ? checkpoint->stage : 0);
    if (scorer->experiment && json_equal(completed, scorer->completed)) {
        json_decref(completed);
    } else {
        scorer_done(scorer);
        scorer->completed = completed;
        if (!(scorer->experiment = experiment_new(completed, scorer->setup, error)))
            return false;
    }
    struct tensor_list params = {0};
    stage_list_params(scorer->experiment->stages, &params);
    bool ok = !checkpoint || checkpoint_check_params(checkpoint, &params, error);
    tensor_list_done(&params);
    return ok;
}

static bool load_weights(const struct stage *stage, const struct checkpoint *checkpoint,
                         struct team *team, struct error *error) {
    if (!checkpoint) {
        for (size_t i = 0; i < stage_params(stage)->count; i++)
            param_initialise(stage_params(stage)->items[i], (uint64_t)stage->run->seed, team);
        return true;
    }
    struct tensor_list params = {0};
    stage_list_params(stage, &params);
    bool ok = checkpoint_read(checkpoint, &params, error);
    tensor_list_done(&params);
    return ok;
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
        !(shelf_load(&experiment->shelf, &control->stop, error) && stage_start(stage, error)))
        return NULL;
    scorer->started = true;

    struct crew crew = {team_new(experiment->threads), model_useful_threads(stage->model), control};
    json_t *results = load_weights(stage, checkpoint, crew.team, error)
                          ? stage_evaluate(stage, &crew, error)
                          : NULL;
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
    reporter_init(reporter, &setup->listener,
                  path_format("%s/" LOGS_FOLDER "/eval%s%s", setup->model_dir,
                              setup->owner ? "-" : "", setup->owner ? setup->owner : ""));
}
