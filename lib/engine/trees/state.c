/* The weights of trees as named tensors. They are in host memory, so the handle of a tensor is the
 * address of its values. There is no other state. */
#include <string.h>

#include "base/text.h"
#include "engine/trees/trees.h"
#include "trees/onnx_trees.h"

static void list_forest(const struct forest *forest, struct tensor_list *list) {
    const size_t trees = forest->count, splits = forest->split_count;
    const struct shape each = {2, {trees, splits}};
    tensor_list_add(list, text_new("bias"), DTYPE_F32, (struct shape){1, {forest->outputs}},
                    forest->bias);
    tensor_list_add(list, text_new("splits/features"), DTYPE_I32, each, forest->features);
    tensor_list_add(list, text_new("splits/bounds"), DTYPE_F32,
                    (struct shape){3, {trees, splits, 2}}, forest->bounds);
    if (!forest->symmetric)
        tensor_list_add(list, text_new("splits/leaves"), DTYPE_I32, each, forest->leaves);
    tensor_list_add(list, text_new("values"), DTYPE_F32,
                    (struct shape){3, {trees, forest->leaf_count, forest->outputs}},
                    forest->values);
}

void trees_list_state(const struct engine *engine, enum state_part part, struct tensor_list *list) {
    const struct tree_model *model = &trees_of(engine)->model;
    if (part != STATE_WEIGHTS)
        return;
    list_forest(&model->forest, list);
    if (model->features.table_rows)
        tensor_list_add(list, text_new(STATISTICS_NAME), DTYPE_F32,
                        tree_features_table_shape(&model->features), model->statistics);
}

/* The tensors share one number of trees, which the bounds and the values set. If a file's differ,
 * the caller finds that they do not fit. */
void trees_resize_tensor(struct engine *engine, const struct tensor *tensor,
                         const struct shape *shape) {
    struct forest *forest = &trees_of(engine)->model.forest;
    if (tensor->shape.rank == 3 && shape->rank == 3 && shape->dims[0] <= forest->capacity)
        forest->count = shape->dims[0];
}

bool trees_set_tensor(struct engine *engine, const struct tensor *tensor,
                      const struct tensor_writer *writer, struct error *error) {
    struct trees *trees = trees_of(engine);
    trees_forget_scores(trees);
    if (writer->write(writer->context, tensor->data, error) &&
        (tensor->dtype != DTYPE_I32 ||
         forest_check(&trees->model.forest, trees->model.features.count, error)))
        return true;
    memset(tensor->data, 0, tensor_size_bytes(tensor));
    return false;
}

static bool read_forest(struct forest *forest, struct arena *memory,
                        const struct onnx_builder *builder, const struct safetensors *file,
                        struct error *error) {
    struct arena_layout size = {0};
    forest->capacity = forest->count;
    forest_place(forest, &size);
    if (!arena_init(memory, size.used_bytes, "the trees", error))
        return false;
    forest_place(forest, &(struct arena_layout){memory->base});
    struct tensor_list list = {0};
    list_forest(forest, &list);
    bool ok = true;
    for (size_t i = 0; ok && i < list.count; i++)
        ok = engine_read_stored(file, builder, list.items[i].name, list.items[i].data, error);
    tensor_list_done(&list);
    return ok;
}

const char *trees_write_onnx(const struct engine *engine, struct onnx_builder *builder,
                             const char *const *fields, const struct safetensors *weights,
                             struct error *error) {
    struct tree_model model = trees_of(engine)->model;
    struct arena memory = {0};
    const bool ok = read_forest(&model.forest, &memory, builder, weights, error) &&
                    forest_check(&model.forest, model.features.count, error);
    const char *y = ok ? onnx_write_trees(builder, &model, fields, error) : NULL;
    arena_done(&memory);
    return y;
}
