/* Each example as one vector, in the order it is stored: row, column, channel. */
#include "nn/layer.h"

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)params, (void)error;
    node->shape = (struct shape){1, {node_size(node->inputs[0])}};
    return true;
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    return onnx_reshape(b, x[0], &node->shape);
}

const struct layer_type flatten_layer = {
    .name = "flatten",
    .build = build,
    .write_onnx = write_onnx,
};
