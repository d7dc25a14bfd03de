/* Rebuilding a model from a file's metadata. Any thread. */
#include "predict/stored_model.h"

#include "checkpoint/tensors.h"
#include "spec/patch.h"

static bool build_engine(struct stored_model *model, struct error *error) {
    const struct engine_problem problem = {model->preprocessor->fields, &model->spec->loss};
    model->engine = engine_new(&model->spec->stages->engine, error);
    return model->engine && model->engine->type->build(model->engine, &problem, error);
}

bool stored_model_read(struct stored_model *model, const struct checkpoint *checkpoint,
                       const struct extension *extensions, struct error *error) {
    json_t *given = json_pack("{s:s}", "mode", "eval");
    json_t *completed = patch_complete(given, checkpoint->spec, checkpoint->stage);
    json_object_del(completed, "data");
    json_object_del(completed, "metrics");
    *model = (struct stored_model){.spec = spec_new(completed, extensions, error)};
    json_decref(completed);
    json_decref(given);
    if (!model->spec)
        return false;
    if (!model->spec->stages->engine.model)
        return fail(error, ERROR_CORRUPT, "%s does not describe its model",
                    safetensors_name(checkpoint->file));
    model->preprocessor = checkpoint_read_preprocessor(checkpoint, error);
    if (!model->preprocessor)
        return false;
    return build_engine(model, error) && checkpoint_match_weights(checkpoint, model->engine, error);
}

void stored_model_done(struct stored_model *model) {
    engine_free(model->engine);
    spec_free(model->spec);
    preprocessor_unref(model->preprocessor);
}
