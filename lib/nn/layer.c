/* The table of layers. A new layer is a file in layers/ and a row here. */
#include "nn/layer.h"

#include <assert.h>

#include "base/memory.h"

static const struct layer_type *const layer_types[] = {
    &dense_layer,
    &conv2d_layer,
    &max_pool_layer,
    &avg_pool_layer,
    &global_max_pool_layer,
    &global_avg_pool_layer,
    &flatten_layer,
    &batch_norm_layer,
    &layer_norm_layer,
    &dropout_layer,
    &add_layer,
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

struct param *node_add_param(struct node *node, struct param_list *params, const char *name,
                             struct shape shape, enum param_init init) {
    assert(node->param_count < NODE_PARAMS_MAX);
    struct param *param = param_list_add(params, node->name, name, shape, init);
    node->params[node->param_count++] = param;
    return param;
}
