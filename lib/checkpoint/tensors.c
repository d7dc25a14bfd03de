/* Reading a checkpoint's tensors. It runs on the thread that uses the engine. */
#include "checkpoint/tensors.h"

#include <string.h>

#include "params/weights.h"
#include "spec/patch.h"

struct weights_load {
    struct engine *engine;
    const struct safetensors *file;
    struct error *error;
};

static bool load_leaf(void *context, struct tensor *leaf, const struct tensor *stored) {
    const struct weights_load *load = context;
    return engine_load_tensor(load->engine, leaf, load->file, stored->data, load->error);
}

/* A checkpoint that names no model, or one that no engine knows, is judged by its tensors alone. */
static bool check_same_engine(const struct checkpoint *checkpoint, const struct engine *engine,
                              struct error *error) {
    json_t *flat = patch_complete(NULL, checkpoint->spec, checkpoint->stage);
    const json_t *model = json_object_get(flat, "model");
    const struct engine_type *stored = engine_type_for(model);
    const bool differs = strcmp(stored->model_key, engine->type->model_key) != 0 &&
                         json_object_get(model, stored->model_key);
    json_decref(flat);
    if (!differs)
        return true;
    error_set(error, ERROR_CONFLICT, "is a model of %s, but the checkpoint holds one of %s",
              engine->type->model_key, stored->model_key);
    return fail_at(error, "model", "");
}

static bool match_weights(const struct checkpoint *checkpoint, struct engine *engine, bool loads,
                          struct error *error) {
    struct tree *stored = weights_of_file(checkpoint->file, error);
    if (!stored)
        return false;
    engine_resize_weights(engine, stored);
    struct tree *weights = engine_weights(engine);
    bool ok = weights_check_alike(weights, stored, error);
    if (ok && loads)
        ok = tree_map(weights, stored, load_leaf,
                      &(struct weights_load){engine, checkpoint->file, error});
    tree_free(weights);
    tree_free(stored);
    return ok;
}

bool checkpoint_match_weights(const struct checkpoint *checkpoint, struct engine *engine,
                              struct error *error) {
    return check_same_engine(checkpoint, engine, error) &&
           match_weights(checkpoint, engine, false, error);
}

bool checkpoint_load_weights(const struct checkpoint *checkpoint, struct engine *engine,
                             struct error *error) {
    return match_weights(checkpoint, engine, true, error);
}

static const struct tensor *find(const struct checkpoint *checkpoint, const struct tensor *wanted) {
    return safetensors_find(checkpoint->file, wanted->name);
}

static bool has_all(const struct checkpoint *checkpoint, const struct tensor_list *tensors) {
    for (size_t i = 0; i < tensors->count; i++)
        if (!tensor_is_like(&tensors->items[i], find(checkpoint, &tensors->items[i])))
            return false;
    return true;
}

/* Gives each of the listed tensors the shape of the file's, or with `undo` its listed one again. */
static void resize_state(const struct checkpoint *checkpoint, struct engine *engine,
                         const struct tensor_list *listed, bool undo) {
    for (size_t i = 0; engine->type->resize_tensor && i < listed->count; i++) {
        const struct tensor *tensor = &listed->items[i], *stored = find(checkpoint, tensor);
        if (stored)
            engine->type->resize_tensor(engine, tensor, undo ? &tensor->shape : &stored->shape);
    }
}

bool checkpoint_load_state(const struct checkpoint *checkpoint, struct engine *engine,
                           enum state_part part, bool *found, struct error *error) {
    struct tensor_list before = {0}, resized = {0};
    engine->type->list_state(engine, part, &before);
    resize_state(checkpoint, engine, &before, false);
    engine->type->list_state(engine, part, &resized);
    *found = has_all(checkpoint, &resized);
    if (!*found)
        resize_state(checkpoint, engine, &before, true);
    bool ok = true;
    for (size_t i = 0; ok && *found && i < resized.count; i++)
        ok = engine_load_tensor(engine, &resized.items[i], checkpoint->file,
                                find(checkpoint, &resized.items[i]), error);
    tensor_list_done(&resized);
    tensor_list_done(&before);
    return ok;
}

bool checkpoint_load_tensors(const struct checkpoint *checkpoint, const struct tensor_list *tensors,
                             bool *found, struct error *error) {
    *found = has_all(checkpoint, tensors);
    for (size_t i = 0; *found && i < tensors->count; i++) {
        const struct tensor *wanted = &tensors->items[i];
        if (!safetensors_read(checkpoint->file, find(checkpoint, wanted), wanted->data, error))
            return false;
    }
    return true;
}
