/* Puts a learned vector in front of a sequence. */
#include <string.h>

#include "nn/layers/sequence.h"

static bool build(struct node *node, struct param_list *params, struct error *error) {
    node->shape = node->inputs[0]->shape;
    if (!sequence_check(node, node->type->name, &node->shape, error))
        return false;
    node->shape.dims[0]++;
    node_add_param(node, params, "token", (struct shape){1, {node->shape.dims[1]}}, INIT_ZEROS);
    return true;
}

static void forward(const struct node *node, const struct call *call) {
    const size_t width = shape_last(&node->shape), size = node_size(node->inputs[0]);
    for (size_t row = 0; row < call->rows; row++) {
        float *y = call->y + row * node_size(node);
        memcpy(y, node->params[0]->value, width * sizeof *y);
        memcpy(y + width, call->x[0] + row * size, size * sizeof *y);
    }
}

static void backward(const struct node *node, const struct call *call) {
    const size_t width = shape_last(&node->shape), size = node_size(node->inputs[0]);
    if (call->gradients[0])
        call->kernels->sum_rows(call->gradients[0], call->dy, call->rows, width, node_size(node),
                                true);
    for (size_t row = 0; call->dx[0] && row < call->rows; row++)
        memcpy(call->dx[0] + row * size, call->dy + row * node_size(node) + width,
               size * sizeof(float));
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const char *rows = onnx_op(b, "Shape", x[0]);
    onnx_set_int(b, "end", 1);
    const char *shape = onnx_concat(b, (const char *[]){rows, onnx_ints(b, 1, 1)}, 2);
    const char *tokens = onnx_op(b, "Expand", onnx_weight(b, node->params[0]), shape);
    const char *y = onnx_op(b, "Concat", tokens, x[0]);
    onnx_set_int(b, "axis", 1);
    return y;
}

const struct layer_type class_token_layer = {
    .name = "class_token",
    .build = build,
    .write_onnx = write_onnx,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
