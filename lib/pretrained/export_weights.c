/* The reverse of import.c. Each tensor is converted straight into its place in the file, so an
 * export takes the memory of that file and of one more tensor. */
#include "pretrained/export_weights.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "kernels/kernels.h"
#include "pretrained/output_layer.h"

void weight_export_add(struct weight_export *export, const char *prefix,
                       const struct weight_link *link) {
    export->links = memory_grow(export->links, export->count, sizeof *link);
    export->links[export->count] = *link;
    export->links[export->count++].theirs = key_path("%s%s", prefix, link->theirs.text);
}

/* theirs += alpha / rank * a b, or as a rule its transpose. */
static bool merge_adapter(float *theirs, const struct tuned_model *model,
                          const struct adapter_names *names, enum weight_layout layout,
                          struct error *error) {
    const struct tensor *a = tuned_model_find(model, names->a.text);
    const struct tensor *b = tuned_model_find(model, names->b.text);
    const size_t inputs = a->shape.dims[0], rank = b->shape.dims[0], outputs = b->shape.dims[1];
    struct arena room;
    const size_t floats = MATMUL_SCRATCH_FLOATS + rank * (inputs + outputs);
    if (!arena_init(&room, floats * sizeof(float), a->name, error))
        return false;
    float *scratch = (float *)room.base;
    float *a_values = scratch + MATMUL_SCRATCH_FLOATS, *b_values = a_values + inputs * rank;
    const bool ok = safetensors_read_floats(model->file, a, a_values, error) &&
                    safetensors_read_floats(model->file, b, b_values, error);
    for (size_t i = 0; i < rank * outputs; i++)
        b_values[i] *= (float)(model->tuning.lora.alpha / (double)rank);
    const bool flips = layout != LAYOUT_INPUTS_FIRST;
    const struct matmul product = {
        .m = flips ? outputs : inputs,
        .n = flips ? inputs : outputs,
        .k = rank,
        .c = theirs,
        .a = flips ? b_values : a_values,
        .b = flips ? a_values : b_values,
        .c_stride = flips ? inputs : outputs,
        .a_stride = flips ? outputs : rank,
        .b_stride = flips ? rank : outputs,
        .transpose_a = flips,
        .transpose_b = flips,
        .accumulate = true,
    };
    kernels_best()->matmul(&product, scratch);
    arena_done(&room);
    return ok;
}

static bool read_linked(float *theirs, const struct tuned_model *model,
                        const struct weight_link *link, const struct tensor *ours,
                        struct error *error) {
    if (link->layout == LAYOUT_SAME)
        return safetensors_read_floats(model->file, ours, theirs, error);
    struct arena room;
    if (!arena_init(&room, shape_size(&ours->shape) * sizeof(float), ours->name, error))
        return false;
    const bool ok = safetensors_read_floats(model->file, ours, (float *)room.base, error);
    link_export(theirs, (float *)room.base, link, &ours->shape);
    arena_done(&room);
    return ok;
}

/* A single logit of two classes is the second of two, and the first stays zero. */
static bool read_outputs(float *theirs, const struct tuned_model *model,
                         const struct weight_link *link, const struct tensor *ours,
                         struct error *error) {
    const size_t size = shape_size(&ours->shape);
    theirs += shape_last(&ours->shape) < model->blueprint.outputs ? size : 0;
    if (!read_linked(theirs, model, link, ours, error))
        return false;
    const struct weight_scaling scaling =
        output_layer_scaling(link, &model->blueprint, model->preprocessor);
    for (size_t i = 0; i < size; i++)
        theirs[i] = (float)(scaling.factor * theirs[i] + scaling.shift);
    return true;
}

static bool read_whole(void *context, const struct tensor *tensor, size_t offset_bytes,
                       size_t size_bytes, void *values, struct error *error) {
    (void)offset_bytes, (void)size_bytes;
    const struct tuned_model *model = context;
    const struct weight_link *link = tensor->data;
    if (link->layout == LAYOUT_COUNTER)
        return true;
    const struct tensor *ours = tuned_model_find(model, link->ours.text);
    if (link_is_of_output_layer(link))
        return read_outputs(values, model, link, ours, error);
    struct adapter_names adapter;
    return read_linked(values, model, link, ours, error) &&
           (!tuned_model_find_adapter(model, link, &adapter) ||
            merge_adapter(values, model, &adapter, link->layout, error));
}

static struct tensor describe_tensor(const struct tuned_model *model, struct weight_link *link) {
    if (link->layout == LAYOUT_COUNTER)
        return (struct tensor){link->theirs.text, DTYPE_I64, {0}, link};
    struct shape shape = link_their_shape(link, &tuned_model_find(model, link->ours.text)->shape);
    if (link_is_of_output_layer(link))
        shape.dims[0] = size_max(shape.dims[0], model->blueprint.outputs);
    return (struct tensor){link->theirs.text, DTYPE_F32, shape, link};
}

bool weight_export_finish(struct weight_export *export, struct export_files *files,
                          const char *name, const struct tuned_model *model, struct error *error) {
    struct tensor *tensors = memory_new(export->count, sizeof *tensors);
    for (size_t i = 0; i < export->count; i++)
        tensors[i] = describe_tensor(model, &export->links[i]);
    json_t *metadata = json_pack("{s:s}", "format", "pt");
    const struct tensor_reader reader = {read_whole, (void *)model};
    struct export_file *file = export_files_add(files, name);
    const bool ok = safetensors_assemble(&file->arena, &file->bytes.size, tensors, export->count,
                                         metadata, &reader, error);
    file->bytes.data = file->arena.base;
    json_decref(metadata);
    free(tensors);
    free(export->links);
    *export = (struct weight_export){0};
    return ok;
}

bool export_sentence_head(struct export_files *files, const struct tuned_model *model,
                          struct error *error) {
    const struct pretrained *pretrained = model->pretrained;
    export_files_add_json(files, SENTENCE_HEAD_FOLDER "/" CONFIG_FILE,
                          json_pack("{s:o, s:o, s:b, s:s}", "in_features",
                                    json_size(pretrained->pooling.count * pretrained->config.width),
                                    "out_features", json_size(model->blueprint.outputs), "bias",
                                    true, "activation_function",
                                    "torch.nn.modules.linear.Identity"));
    struct weight_export export = {0};
    for (size_t i = 0; i < model->blueprint.link_count; i++)
        if (model->blueprint.links[i].outside)
            weight_export_add(&export, "", &model->blueprint.links[i]);
    return weight_export_finish(&export, files, SENTENCE_HEAD_FOLDER "/" WEIGHTS_FILE, model,
                                error);
}
