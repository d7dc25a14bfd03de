/* The table of layers. A new layer is a file in layers/ and a row here. */
#include "nn/layer.h"

#include <assert.h>

#include "base/memory.h"

static const struct layer_type *const layer_types[] = {
    &dense_layer,
    &conv2d_layer,
    &embedding_layer,
    &patch_embedding_layer,
    &position_embedding_layer,
    &attention_layer,
    &transformer_block_layer,
    &sequence_mean_layer,
    &repeat_layer,
    &unembedding_layer,
    &max_pool_layer,
    &avg_pool_layer,
    &global_max_pool_layer,
    &global_avg_pool_layer,
    &flatten_layer,
    &batch_norm_layer,
    &layer_norm_layer,
    &dropout_layer,
    &add_layer,
    &multiply_layer,
    &dot_layer,
    &concat_layer,
    &relu_layer,
    &gelu_layer,
    &silu_layer,
    &tanh_layer,
    &sigmoid_layer,
};

const struct layer_type *layer_type_at(size_t index) {
    return index < COUNT_OF(layer_types) ? layer_types[index] : NULL;
}

const char *layer_write_identity(struct onnx_builder *b, const struct node *node,
                                 const char *const *x) {
    (void)b, (void)node;
    return x[0];
}

struct param *node_add_param(struct node *node, struct param_list *params, const char *name,
                             struct shape shape, enum param_init init) {
    assert(node->param_count < NODE_PARAMS_MAX);
    struct param *param = param_list_add(params, node->name, name, shape, init);
    node->params[node->param_count++] = param;
    return param;
}

bool node_check_alike(const struct node *node, struct error *error) {
    const struct node *first = node->inputs[0];
    for (size_t i = 1; i < node->input_count; i++) {
        const struct node *other = node->inputs[i];
        if (!shape_equal(&other->shape, &first->shape))
            return fail_key(error, node->path.text, "inputs",
                            "%s needs inputs of one shape, but \"%s\" gives %s and \"%s\" gives %s",
                            node->type->name, first->name, shape_text(&first->shape).text,
                            other->name, shape_text(&other->shape).text);
    }
    return true;
}
