/* Writing exports. Any thread that may block. */
#include "checkpoint/exports.h"

#include <string.h>

#include "checkpoint/base.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/model_dir.h"
#include "params/weights.h"

bool exports_check(const struct trainer_spec *trainer, const struct engine *engine,
                   struct error *error) {
    struct tree *weights = engine_weights(engine), *part;
    bool ok = true;
    for (size_t i = 0; ok && i < trainer->export_count; i++)
        if ((ok = tree_masks(&part, weights, &trainer->exports[i].pattern, 1, false, error)))
            tree_free(part);
    tree_free(weights);
    return ok;
}

static struct path export_path(const char *model_dir, const char *name, uint64_t step) {
    return step ? model_dir_file(model_dir, EXPORTS_FOLDER, path_format("%s-", name).text, step)
                : path_format("%s/" EXPORTS_FOLDER "/%s.safetensors", model_dir, name);
}

static bool write_weights(const struct export_source *source, const struct tensor_list *weights,
                          const char *name, uint64_t step, struct error *error) {
    return checkpoint_write(export_path(source->model_dir, name, step).text, weights,
                            source->assets, source->metadata, NULL, error);
}

bool export_model(const struct export_source *source, const char *name, struct error *error) {
    return write_weights(source, &source->weights, name, 0, error);
}

static bool export_part(const struct export_source *source, const struct tree *weights,
                        const struct export_spec *export, uint64_t step, struct error *error) {
    struct tree *part;
    if (!tree_masks(&part, weights, &export->pattern, 1, true, error))
        return false;
    struct tensor_list leaves = {0};
    tree_flatten(part, WEIGHTS_PREFIX, &leaves);
    bool ok = leaves.count == 0 || write_weights(source, &leaves, export->name, step, error);
    tensor_list_done(&leaves);
    tree_free(part);
    return ok;
}

bool export_parts(const struct export_source *source, const struct trainer_spec *trainer,
                  uint64_t step, struct error *error) {
    struct tree *weights = tree_new(TREE_RECORD);
    bool ok = true;
    for (size_t i = 0; ok && trainer->export_count && i < source->weights.count; i++) {
        struct tensor leaf = source->weights.items[i];
        leaf.name += strlen(WEIGHTS_PREFIX);
        ok = tree_put(weights, &leaf, TREE_RECORD, error);
    }
    /* A part has only the weights that it names, so it has no base. */
    json_t *metadata = json_copy((json_t *)source->metadata);
    json_object_del(metadata, BASE_KEY);
    const struct export_source alone = {source->model_dir, source->weights, metadata,
                                        source->assets};
    for (size_t i = 0; ok && i < trainer->export_count; i++)
        ok = export_part(&alone, weights, &trainer->exports[i], step, error);
    json_decref(metadata);
    tree_free(weights);
    return ok;
}

bool exports_remove(const char *model_dir, const struct trainer_spec *trainer, uint64_t step,
                    struct error *error) {
    for (size_t i = 0; step && i < trainer->export_count; i++)
        if (!file_remove(export_path(model_dir, trainer->exports[i].name, step).text, error))
            return false;
    return true;
}
