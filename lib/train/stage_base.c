/* A base is written straight from the engine, since it may be most of the run's memory. */
#include "train/stage_base.h"

#include "base/text.h"
#include "checkpoint/base.h"
#include "params/weights.h"

/* Sub-models are cut from a snapshot, so their weights have to be in it. */
static bool is_exported(const struct trainer_spec *trainer, const char *name, bool *exported,
                        struct error *error) {
    *exported = false;
    for (size_t i = 0; !*exported && i < trainer->export_count; i++)
        if (!pattern_match(trainer->exports[i].pattern, name, exported, error))
            return false;
    return true;
}

bool stage_base_choose(struct stage *stage, struct error *error) {
    const struct engine *engine = stage->engine;
    if (!stage_assets(stage) || !engine->type->weight_role)
        return true;
    struct tensor_list weights = {0};
    engine->type->list_state(engine, STATE_WEIGHTS, &weights);
    stage->based = json_object();
    bool ok = true, exported;
    for (size_t i = 0; ok && i < weights.count; i++) {
        const char *name = weights.items[i].name;
        ok = is_exported(&stage->run->trainer, name, &exported, error);
        if (ok && !exported && engine->type->weight_role(engine, name).is_frozen)
            json_object_set_new(stage->based, name, json_true());
    }
    tensor_list_done(&weights);
    return ok;
}

static bool read_values(void *context, const struct tensor *tensor, size_t offset_bytes,
                        size_t size_bytes, void *out, struct error *error) {
    const struct engine *engine = context;
    if (text_after(tensor->name, WEIGHTS_PREFIX))
        return engine->type->get_tensor(engine, tensor, offset_bytes, size_bytes, out, error);
    memcpy(out, (const char *)tensor->data + offset_bytes, size_bytes);
    return true;
}

struct tensor_reader stage_tensor_reader(const struct stage *stage) {
    return (struct tensor_reader){read_values, stage->engine};
}

static void list_contents(const struct stage *stage, struct tensor_list *contents) {
    struct tensor_list weights = {0};
    stage->engine->type->list_state(stage->engine, STATE_WEIGHTS, &weights);
    for (const struct tensor *weight = weights.items; weight < weights.items + weights.count;
         weight++)
        if (json_object_get(stage->based, weight->name))
            tensor_list_add(contents, text_new(WEIGHTS_PREFIX "%s", weight->name), weight->dtype,
                            weight->shape, weight->data);
    tensor_list_done(&weights);
    tensor_list_extend(contents, &stage_assets(stage)->tensors);
}

bool stage_base_store(const struct stage *stage, const char *model_dir, struct checksum *checksum,
                      struct error *error) {
    if (json_object_size(stage->based) == 0) {
        *checksum = (struct checksum){0};
        return true;
    }
    struct tensor_list contents = {0};
    list_contents(stage, &contents);
    const struct path folder = path_format("%s/" BASE_FOLDER, model_dir);
    const struct tensor_reader reader = stage_tensor_reader(stage);
    const bool ok = folder_make(folder.text, error) &&
                    safetensors_write_by_checksum(folder.text, contents.items, contents.count,
                                                  &reader, checksum, error);
    tensor_list_done(&contents);
    return ok;
}
