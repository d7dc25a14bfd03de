/* What all engines share: choosing one, and moving its state through its operations. */
#include "engine/engine.h"

#include <string.h>

#include "base/json.h"
#include "engine/encoded/encoded.h"
#include "engine/folds/cross_validation.h"
#include "onnx/builder.h"
#include "params/weights.h"

const struct engine_type *engine_type_for(const json_t *model) {
    for (const struct engine_type *const *type = engine_types; *type; type++)
        if (json_object_get(model, (*type)->model_key))
            return *type;
    return engine_types[0];
}

const struct key engine_folds_key = {
    "folds",  KEY_SIZE,        0, "the models that are each trained without one part of the rows",
    .min = 1, .max = FOLDS_MAX};

/* The engines do not know the key, so it is taken out of the model while they read that. */
static struct engine *create_with_folds(struct engine_spec spec, struct error *error) {
    if (!keys_read_one(spec.model, spec.model_path.text, &engine_folds_key, &spec.folds, error))
        return NULL;
    json_object_del(spec.model, engine_folds_key.name);
    struct engine *engine = spec.folds && !spec.type->trains_folds
                                ? cross_validation_new(&spec, error)
                                : spec.type->create(&spec, error);
    if (engine && engine->folds)
        json_object_set_new(spec.model, engine_folds_key.name, json_size(engine->folds));
    return engine;
}

struct engine *engine_new(const struct engine_spec *spec, struct error *error) {
    if (spec->optimizer && !spec->type->takes_optimizer) {
        error_set_key(error, spec->optimizer_path.text, "", "a model of %s takes no optimizer",
                      spec->type->model_key);
        return NULL;
    }
    if (spec->type->takes_encoder && json_object_get(spec->model, "encoder"))
        return encoded_model_new(spec, error);
    return spec->model ? create_with_folds(*spec, error) : spec->type->create(spec, error);
}

struct engine *engine_new_on_gpu(const struct engine_spec *spec, struct error *error) {
    struct engine_spec moved = *spec;
    moved.type = spec->type->on_gpu;
    if (moved.type)
        return engine_new(&moved, error);
    error_set_key(error, "", "device", "is \"cuda\", but a model with \"%s\" runs only on the CPU",
                  spec->type->model_key);
    error_set_hint(error, "leave out \"device\", or for a table use the preset \"mlp\"");
    return NULL;
}

void engine_free(struct engine *engine) {
    if (engine)
        engine->type->destroy(engine);
}

struct tree *engine_weights(const struct engine *engine) {
    struct tensor_list list = {0};
    engine->type->list_state(engine, STATE_WEIGHTS, &list);
    struct tree *weights = weights_of_list(&list);
    tensor_list_done(&list);
    return weights;
}

static bool resize_leaf(void *context, struct tensor *leaf, const struct tensor *twin) {
    struct engine *engine = context;
    if (twin)
        engine->type->resize_tensor(engine, leaf, &twin->shape);
    return true;
}

void engine_resize_weights(struct engine *engine, const struct tree *source) {
    if (!engine->type->resize_tensor)
        return;
    struct tree *weights = engine_weights(engine);
    tree_map(weights, source, resize_leaf, engine);
    tree_free(weights);
}

struct stored_tensor {
    const struct safetensors *file;
    const struct tensor *tensor;
};

static bool write_from_file(void *context, void *values, struct error *error) {
    const struct stored_tensor *stored = context;
    return safetensors_read(stored->file, stored->tensor, values, error);
}

bool engine_load_tensor(struct engine *engine, const struct tensor *tensor,
                        const struct safetensors *file, const struct tensor *stored,
                        struct error *error) {
    const struct tensor_writer writer = {write_from_file, &(struct stored_tensor){file, stored}};
    return engine->type->set_tensor(engine, tensor, &writer, error);
}

struct weight_copy {
    struct engine *to;
    const struct engine *from;
    const struct tensor *source; /* the weight of `from` that is being copied */
    struct error *error;
};

static bool write_from_engine(void *context, void *values, struct error *error) {
    const struct weight_copy *copy = context;
    return copy->from->type->get_tensor(copy->from, copy->source, 0,
                                        tensor_size_bytes(copy->source), values, error);
}

static bool copy_leaf(void *context, struct tensor *leaf, const struct tensor *twin) {
    struct weight_copy *copy = context;
    if (!tensor_is_like(leaf, twin))
        return true;
    copy->source = twin;
    const struct tensor_writer writer = {write_from_engine, copy};
    return copy->to->type->set_tensor(copy->to, leaf, &writer, copy->error);
}

bool engine_copy_weights(struct engine *engine, const struct engine *from,
                         const struct tree *source, struct error *error) {
    engine_resize_weights(engine, source);
    struct tree *weights = engine_weights(engine);
    struct weight_copy copy = {.to = engine, .from = from, .error = error};
    bool ok = tree_map(weights, source, copy_leaf, &copy);
    tree_free(weights);
    return ok;
}

bool engine_copy_all_weights(struct engine *engine, const struct engine *from,
                             struct error *error) {
    struct tree *weights = engine_weights(from);
    const bool ok = engine_copy_weights(engine, from, weights, error);
    tree_free(weights);
    return ok;
}

size_t engine_count_parameters(const struct engine *engine) {
    json_t *description = engine->type->describe(engine);
    const size_t count = (size_t)json_number_value(json_object_get(description, "parameters"));
    json_decref(description);
    return count;
}

const char *engine_write_onnx(const struct engine *engine, struct onnx_builder *builder,
                              const char *const *fields, const struct safetensors *weights,
                              struct error *error) {
    if (engine->type->write_onnx)
        return engine->type->write_onnx(engine, builder, fields, weights, error);
    error_set(error, ERROR_UNSUPPORTED, "a model of %s has no form in ONNX",
              engine->type->model_key);
    error_set_hint(error, "export it as safetensors");
    return NULL;
}

bool engine_read_stored(const struct safetensors *file, const struct onnx_builder *builder,
                        const char *name, void *values, struct error *error) {
    struct tree *stored = weights_of_file(file, error);
    const struct key_path path = key_path("%s%s", builder->weight_prefix, name);
    const bool ok =
        stored && safetensors_read(file, tree_get(stored, path.text)->tensor.data, values, error);
    tree_free(stored);
    return ok;
}

bool engine_get_host_tensor(const struct engine *engine, const struct tensor *tensor,
                            size_t offset_bytes, size_t size_bytes, void *out,
                            struct error *error) {
    (void)engine, (void)error;
    memcpy(out, (const char *)tensor->data + offset_bytes, size_bytes);
    return true;
}

bool engine_check_undivided(const struct engine_plan *plan, const char *what, struct error *error) {
    if (plan->partition.workers > 1)
        return fail_key(error, "", "workers", "must be 1 for %s", what);
    return plan->partition.passes <= 1 ||
           fail_key(error, "trainer", "micro_batches", "must be 1 for %s", what);
}
