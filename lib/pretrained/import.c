/* The tensors are read in the order of their files, since an archive can only be read forwards. */
#include "pretrained/import.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/abandon.h"
#include "base/json.h"
#include "base/name_list.h"
#include "base/text.h"
#include "base/warnings.h"
#include "kernels/kernels.h"
#include "pretrained/adapter.h"
#include "pretrained/leftovers.h"
#include "pretrained/output_layer.h"

/* One of their tensors on its way to one of our weights. */
struct tensor_delivery {
    const struct weight_link *link;
    struct found_tensor from;
    const char *file_name;
    uint64_t position;
    struct low_rank_update update;
    bool has_twin; /* another delivery has the same weight, and the two have to agree */
};

struct weight_import {
    const struct pretrained *pretrained;
    const struct preprocessor *preprocessor;
    struct engine *engine;
    struct blueprint blueprint;
    struct tensor_delivery *deliveries;
    size_t count;
    bool as_is;
    size_t *output_sources; /* from output_layer_match, or NULL */
    json_t *loaded;         /* an object with the names of our weights */
    struct misfits misfits; /* of another trainer's checkpoint, which has to fit whole */
};

static bool is_float(enum dtype dtype) {
    return dtype == DTYPE_F32 || dtype == DTYPE_F16 || dtype == DTYPE_BF16 || dtype == DTYPE_F64;
}

static bool check_tensor(struct found_tensor found, const struct shape *wanted,
                         struct error *error) {
    const struct tensor *tensor = found.tensor;
    if (!safetensors_check_readable(found.file, tensor, error))
        return false;
    if (!is_float(tensor->dtype))
        return fail(error, ERROR_BAD_DATA,
                    "%s: the tensor %s is %s; traind reads float32, float16 and bfloat16",
                    safetensors_name(found.file), tensor->name, dtype_name(tensor->dtype));
    return shape_equal(&tensor->shape, wanted) ||
           fail(error, ERROR_BAD_DATA,
                "%s: the tensor %s has shape %s, but " CONFIG_FILE " calls for %s",
                safetensors_name(found.file), tensor->name, shape_text(&tensor->shape).text,
                shape_text(wanted).text);
}

/* Their last layer serves if it has all of our outputs. The kernel decides that for the bias too.
 * One that gives a number is not trained on, since its units may be too far from the data's. */
static bool suits_outputs(struct weight_import *import, const struct weight_link *link,
                          const struct tensor *theirs, struct shape *wanted) {
    const size_t count = theirs->shape.rank ? theirs->shape.dims[0] : 0;
    if (text_ends_with(link->ours.text, "/kernel")) {
        if (import->as_is || import->preprocessor->labels.names ||
            import->engine->loss->type->kind != OUTPUT_VALUES)
            import->output_sources = output_layer_match(import->pretrained->config_json, count,
                                                        import->preprocessor, wanted->dims[0]);
        import->blueprint.outputs = count;
    }
    wanted->dims[0] = import->blueprint.outputs;
    return import->output_sources != NULL;
}

/* `tensor` is NULL if there is none. It fails unless the misfits are gathered. */
static bool note_misfit(struct weight_import *import, const struct weight_link *link,
                        const struct tensor *tensor, const struct shape *wanted) {
    const char *prefix = link->outside ? "" : import->pretrained->architecture->prefix;
    if (import->pretrained->overlay)
        misfits_add(&import->misfits, tensor ? tensor->name : NULL, tensor ? &tensor->shape : NULL,
                    key_path("%s%s", prefix, link->theirs.text).text, wanted);
    return import->pretrained->overlay != NULL;
}

static struct found_tensor find_factor(const struct pretrained *pretrained,
                                       const struct weight_link *link, const char *factor) {
    const char *name = link->theirs.text;
    const int module = (int)(strlen(name) - strlen(".weight"));
    return pretrained_find(pretrained, key_path("%.*s.%s.weight", module, name, factor).text,
                           link->outside);
}

/* A factor that is alone is left over, and so is refused later. */
static bool plan_update(struct tensor_delivery *delivery, const struct pretrained *pretrained,
                        struct error *error) {
    const struct weight_link *link = delivery->link;
    const json_t *adapter = pretrained->overlay ? pretrained->overlay->adapter : NULL;
    if (!adapter || link->layout == LAYOUT_SAME || !text_ends_with(link->theirs.text, ".weight"))
        return true;
    const struct low_rank_update update = {find_factor(pretrained, link, "lora_A"),
                                           find_factor(pretrained, link, "lora_B"),
                                           link->layout == LAYOUT_INPUTS_FIRST};
    if (!update.a.tensor || !update.b.tensor)
        return true;
    delivery->update = update;
    return low_rank_update_plan(&delivery->update, adapter, &delivery->from.tensor->shape, error);
}

/* The tensor that their output layer reads, where the config says that it is `table`. PEFT leaves
 * that layer with the base's table if it trains a copy. */
static struct found_tensor find_twin(const struct pretrained *pretrained, const char *table) {
    const struct overlay *overlay = pretrained->overlay;
    const struct found_tensor own = model_folder_find(&pretrained->folder, "", LM_HEAD_TENSOR);
    return own.tensor || !overlay || !overlay->adapter
               ? own
               : model_folder_find(&overlay->base, pretrained->architecture->prefix, table);
}

/* Our layer has only the one table, which is right if the two are the same. */
static bool plan_twin(struct weight_import *import, struct tensor_delivery *table,
                      struct error *error) {
    const struct found_tensor twin = find_twin(import->pretrained, table->link->theirs.text);
    const uint64_t position = twin.tensor ? safetensors_position(twin.file, twin.tensor) : 0;
    if (!twin.tensor || (twin.file == table->from.file && position == table->position))
        return true;
    table->has_twin = true;
    import->deliveries[import->count++] = (struct tensor_delivery){
        table->link, twin, safetensors_name(twin.file), position, .has_twin = true};
    return check_tensor(twin, &table->from.tensor->shape, error);
}

static bool plan_delivery(struct weight_import *import, const struct weight_link *link,
                          const struct tree *weights, struct error *error) {
    const struct pretrained *pretrained = import->pretrained;
    const struct tree *ours =
        link->layout == LAYOUT_COUNTER ? NULL : tree_get(weights, link->ours.text);
    if (!ours || ours->kind != TREE_LEAF)
        return true;
    const struct found_tensor found = pretrained_find(pretrained, link->theirs.text, link->outside);
    struct shape wanted = link_their_shape(link, &ours->tensor.shape);
    if (!found.tensor)
        return note_misfit(import, link, NULL, &wanted) || link->optional ||
               fail(error, ERROR_BAD_DATA, "the weights in %s lack the tensor %s",
                    pretrained->path.text, link->theirs.text);
    if (shape_last(&ours->tensor.shape) % link->parts != 0)
        return fail(error, ERROR_BAD_DATA, "the layers' %s is not the folder's", link->ours.text);
    if (link_is_of_output_layer(link) && !suits_outputs(import, link, found.tensor, &wanted))
        return true;
    struct tensor_delivery *delivery = &import->deliveries[import->count++];
    *delivery = (struct tensor_delivery){link, found, safetensors_name(found.file),
                                         safetensors_position(found.file, found.tensor)};
    json_object_set_new(import->loaded, link->ours.text, json_true());
    if (!shape_equal(&found.tensor->shape, &wanted) &&
        note_misfit(import, link, found.tensor, &wanted))
        return true;
    return check_tensor(found, &wanted, error) && plan_update(delivery, pretrained, error) &&
           (!link->has_twin || plan_twin(import, delivery, error));
}

static int compare_deliveries(const void *left, const void *right) {
    const struct tensor_delivery *a = left, *b = right;
    const int order = strcmp(a->file_name, b->file_name);
    return order ? order : (a->position > b->position) - (a->position < b->position);
}

/* Tensors that are left over */

/* An object with the names of the folder's own tensors that are delivered. */
static json_t *list_used(const struct weight_import *import) {
    json_t *used = json_object();
    for (size_t i = 0; i < import->count; i++) {
        const struct tensor_delivery *delivery = &import->deliveries[i];
        const struct found_tensor parts[] = {delivery->from, delivery->update.a,
                                             delivery->update.b};
        for (size_t j = 0; j < COUNT_OF(parts); j++)
            if (model_folder_holds(&import->pretrained->folder, parts[j].file))
                json_object_set_new(used, parts[j].tensor->name, json_true());
    }
    return used;
}

static bool check_leftovers(struct weight_import *import, json_t *warnings, struct error *error) {
    const struct pretrained *pretrained = import->pretrained;
    json_t *used = list_used(import);
    if (pretrained->overlay)
        leftovers_add_misfits(pretrained, used, &import->misfits);
    else
        leftovers_warn(pretrained, used, warnings);
    json_decref(used);
    return misfits_check(&import->misfits, pretrained->path.text, error) ||
           fail_hint(error, "checkpoints.rename can give a tensor the model's name, or leave it "
                            "out with a null rule");
}

/* An adapter is expected to lack most. */
static void warn_of_borrowed(const struct weight_import *import, json_t *warnings) {
    const struct pretrained *pretrained = import->pretrained;
    overlay_warn(pretrained->overlay, &pretrained->folder, &pretrained->outputs,
                 pretrained->config.vocabulary, warnings);
    struct name_list borrowed = {0};
    for (size_t i = 0; !pretrained->overlay->adapter && i < import->count; i++)
        if (!model_folder_holds(&pretrained->folder, import->deliveries[i].from.file))
            name_list_add(&borrowed, import->deliveries[i].from.tensor->name);
    if (borrowed.count)
        warnings_add(warnings,
                     "a checkpoint lacks %zu tensors, which are taken from model.pretrained: %s",
                     borrowed.count, borrowed.text);
}

/* Planning */

/* A fresh head would give a meaningless score, and one without some classes too high a score. */
static bool check_whole_head(const struct weight_import *import, const struct tree *weights,
                             struct error *error) {
    const struct tree *kernel = tree_get(weights, OUTPUT_LAYER "/kernel");
    const size_t theirs = import->blueprint.outputs;
    const char *path = import->pretrained->path.text;
    if (!kernel || (import->output_sources && theirs == shape_last(&kernel->tensor.shape)))
        return true;
    if (tree_get(weights, "head_hidden")) {
        error_set(error, ERROR_CONFLICT, "%s reads only text, and the table has other columns",
                  path);
        return fail_hint(error, "to evaluate it, give those the type \"ignore\" in data.columns");
    }
    if (theirs == 0) /* a checkpoint's is among its misfits */
        return import->pretrained->overlay ||
               fail(error, ERROR_BAD_DATA,
                    "%s has no head, so it has to be trained before it is evaluated", path);
    return fail(error, ERROR_CONFLICT, "the %zu outputs of %s are not the data's %zu", theirs, path,
                shape_last(&kernel->tensor.shape));
}

static bool plan_deliveries(struct weight_import *import, json_t *warnings, struct error *error) {
    struct tree *weights = engine_weights(import->engine);
    bool ok = true;
    for (size_t i = 0; ok && i < import->blueprint.link_count; i++)
        ok = plan_delivery(import, &import->blueprint.links[i], weights, error);
    ok = ok && (!import->as_is || check_whole_head(import, weights, error));
    ok = ok && check_leftovers(import, warnings, error);
    if (ok && tree_get(weights, "head_transform") &&
        !json_object_get(import->loaded, "head_transform/kernel"))
        warnings_add(warnings,
                     "model.pretrained: %s has no head for masked tokens, so that is learnt from "
                     "nothing, which takes much text",
                     import->pretrained->path.text);
    tree_free(weights);
    if (!ok)
        return pretrained_blame(import->pretrained, error);
    qsort(import->deliveries, import->count, sizeof *import->deliveries, compare_deliveries);
    if (import->pretrained->overlay)
        warn_of_borrowed(import, warnings);
    return true;
}

struct weight_import *weight_import_new(const struct pretrained *pretrained, struct engine *engine,
                                        const struct preprocessor *preprocessor, bool as_is,
                                        json_t *warnings, struct error *error) {
    const struct pretrained_task task = {
        engine->fields, pretrained_predicts_tokens(pretrained, engine->loss->vocabulary)};
    struct weight_import *import = memory_new(1, sizeof *import);
    *import = (struct weight_import){pretrained,     preprocessor,
                                     engine,         pretrained_blueprint(pretrained, &task),
                                     .as_is = as_is, .loaded = json_object()};
    import->deliveries = memory_new(import->blueprint.link_count + 1, sizeof *import->deliveries);
    if (plan_deliveries(import, warnings, error))
        return import;
    weight_import_free(import);
    return NULL;
}

void weight_import_free(struct weight_import *import) {
    if (!import)
        return;
    json_decref(import->loaded);
    (void)misfits_check(&import->misfits, "", &(struct error){0});
    free(import->output_sources);
    free(import->deliveries);
    blueprint_done(&import->blueprint);
    free(import);
}

/* A tensor of the same layout is read straight into its place. */
size_t weight_import_memory_bytes(const struct weight_import *import) {
    size_t floats = 0;
    for (size_t i = 0; i < import->count; i++)
        if (import->deliveries[i].link->layout != LAYOUT_SAME)
            floats = size_max(floats, 2 * shape_size(&import->deliveries[i].from.tensor->shape) +
                                          low_rank_update_floats(&import->deliveries[i].update));
    return floats * sizeof(float);
}

json_t *weight_import_describe(const struct weight_import *import) {
    struct tensor_list weights = {0};
    import->engine->type->list_state(import->engine, STATE_WEIGHTS, &weights);
    json_t *fresh = json_array();
    for (size_t i = 0; i < weights.count; i++)
        if (!json_object_get(import->loaded, weights.items[i].name))
            json_array_append_new(fresh, json_string(weights.items[i].name));
    tensor_list_done(&weights);
    return json_pack("{s:s, s:o, s:o}", "architecture", import->pretrained->architecture->name,
                     "loaded", json_size(json_object_size(import->loaded)), "fresh", fresh);
}

/* Loading */

struct delivery_run {
    const struct weight_import *import;
    const struct tensor_delivery *delivery;
    const struct shape *shape; /* of our weight */
    float *room;
    uint64_t *twin_hash; /* of the twin that has come first, or 0 */
};

static bool check_twin(const struct delivery_run *run, const float *values, size_t count,
                       struct error *error) {
    const uint64_t first = *run->twin_hash;
    *run->twin_hash = XXH3_64bits(values, count * sizeof *values);
    if (!first || first == *run->twin_hash)
        return true;
    error_set(error, ERROR_CONFLICT,
              "%s: " CONFIG_FILE " ties " LM_HEAD_TENSOR " to %s, but the two differ",
              run->import->pretrained->path.text, run->delivery->link->theirs.text);
    return fail_hint(error, "save both, with \"tie_word_embeddings\": false");
}

/* Writes the rows that our outputs have in `theirs` behind it, in our units, and returns them. */
static const float *pick_outputs(const struct delivery_run *run, float *theirs) {
    const struct weight_import *import = run->import;
    const struct weight_scaling scaling =
        output_layer_scaling(run->delivery->link, &import->blueprint, import->preprocessor);
    const size_t outputs = shape_last(run->shape), width = shape_size(run->shape) / outputs;
    float *picked = theirs + shape_size(&run->delivery->from.tensor->shape);
    for (size_t i = 0; i < outputs; i++)
        for (size_t j = 0; j < width; j++)
            picked[i * width + j] =
                (float)((theirs[import->output_sources[i] * width + j] - scaling.shift) /
                        scaling.factor);
    return picked;
}

static bool deliver(void *context, void *values, struct error *error) {
    const struct delivery_run *run = context;
    const struct weight_link *link = run->delivery->link;
    const struct found_tensor from = run->delivery->from;
    float *theirs = link->layout == LAYOUT_SAME ? values : run->room;
    const size_t count = shape_size(&from.tensor->shape);
    if (!safetensors_read_floats(from.file, from.tensor, theirs, error) ||
        !low_rank_update_apply(&run->delivery->update, theirs, theirs + count, error))
        return false;
    if (!kernels_best()->all_finite(theirs, count))
        return fail(error, ERROR_DIVERGED, "%s: the tensor %s holds a NaN or an infinity",
                    safetensors_name(from.file), from.tensor->name);
    if (run->delivery->has_twin)
        return check_twin(run, theirs, count, error);
    if (link->layout != LAYOUT_SAME)
        link_import(values, link_is_of_output_layer(link) ? pick_outputs(run, theirs) : theirs,
                    link, run->shape);
    return true;
}

static bool write_zeros(void *size_bytes, void *values, struct error *error) {
    (void)error;
    memset(values, 0, *(const size_t *)size_bytes);
    return true;
}

/* A new last layer starts at zero, so that its first gradients do not disturb the body. */
static bool clear_new_outputs(const struct weight_import *import, const struct tree *weights,
                              struct error *error) {
    const struct tree *kernel = tree_get(weights, OUTPUT_LAYER "/kernel");
    if (!kernel || import->output_sources)
        return true;
    const struct tensor_writer writer = {write_zeros,
                                         &(size_t){tensor_size_bytes(&kernel->tensor)}};
    return import->engine->type->set_tensor(import->engine, &kernel->tensor, &writer, error);
}

static bool borrows(const struct weight_import *import) {
    for (size_t i = 0; i < import->count; i++)
        if (!model_folder_holds(&import->pretrained->folder, import->deliveries[i].from.file))
            return true;
    return false;
}

bool weight_import_load(const struct weight_import *import, struct error *error) {
    struct engine *engine = import->engine;
    struct arena room;
    if (!arena_init(&room, weight_import_memory_bytes(import), "a pretrained tensor", error))
        return false;
    struct tree *weights = engine_weights(engine);
    uint64_t twin_hash = 0;
    bool ok = clear_new_outputs(import, weights, error);
    for (size_t i = 0; ok && i < import->count && !abandon_is_due(); i++) {
        const struct tensor_delivery *delivery = &import->deliveries[i];
        const struct tensor *ours = &tree_get(weights, delivery->link->ours.text)->tensor;
        struct delivery_run run = {import, delivery, &ours->shape, (float *)room.base, &twin_hash};
        const struct tensor_writer writer = {deliver, &run, .partial = delivery->link->parts > 1};
        ok = engine->type->set_tensor(engine, ours, &writer, error);
    }
    tree_free(weights);
    arena_done(&room);
    const struct overlay *overlay = import->pretrained->overlay;
    return (ok && model_folder_verify(&import->pretrained->folder, error) &&
            (!overlay || !borrows(import) || model_folder_verify(&overlay->base, error))) ||
           pretrained_blame(import->pretrained, error);
}
