/* Each example as one vector, in the order it is stored: row, column, channel. */
#include "nn/layer.h"

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)params, (void)error;
    node->shape = (struct shape){1, {node_size(node->inputs[0])}};
    node->is_view = true;
    return true;
}

const struct layer_type flatten_layer = {.name = "flatten", .build = build};
