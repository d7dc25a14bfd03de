/* Rebuilding a model from a file's metadata. Any thread. */
#include "predict/stored_model.h"

#include "spec/patch.h"

bool stored_model_read(struct stored_model *model, const struct checkpoint *checkpoint,
                       const struct extension *extensions, struct error *error) {
    json_t *given = json_pack("{s:s}", "mode", "eval");
    json_t *completed = patch_complete(given, checkpoint->spec, checkpoint->stage);
    json_t *source = json_deep_copy(json_object_get(json_object_get(completed, "data"), "train"));
    json_object_del(completed, "data");
    json_object_del(completed, "metrics");
    *model =
        (struct stored_model){.spec = spec_new(completed, extensions, error), .source = source};
    json_decref(completed);
    json_decref(given);
    if (!model->spec)
        return false;
    model->graph = model->spec->stages->graph;
    if (!model->graph)
        return fail(error, ERROR_CORRUPT, "%s does not describe its model",
                    safetensors_name(checkpoint->file));
    return checkpoint_read_preprocessing(checkpoint, &model->preprocessing, error) &&
           graph_build(model->graph, model->preprocessing.fields, &model->spec->loss, error) &&
           checkpoint_check_weights(checkpoint, &model->graph->params, error);
}

void stored_model_done(struct stored_model *model) {
    json_decref(model->source);
    spec_free(model->spec);
    preprocessing_done(&model->preprocessing);
}
