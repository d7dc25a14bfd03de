/* y = center + spread * x, so that the layers before it can learn a target of any size in standard
 * units. Its state is the labels' field. */
#include "nn/layer.h"

static void forward(const struct node *node, const struct call *call) {
    const struct field *labels = node->state;
    for (size_t i = 0; i < call->rows * node_size(node); i++)
        call->y[i] = labels->center + labels->spread * call->x[0][i];
}

static void backward(const struct node *node, const struct call *call) {
    const struct field *labels = node->state;
    for (size_t i = 0; i < call->rows * node_size(node); i++)
        call->dx[0][i] = labels->spread * call->dy[i];
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const struct field *labels = node->state;
    const char *scaled = onnx_op(b, "Mul", x[0], onnx_float(b, labels->spread));
    return onnx_op(b, "Add", scaled, onnx_float(b, labels->center));
}

const struct layer_type rescale_layer = {
    .name = "rescale",
    .state_size = sizeof(struct field),
    .build = layer_build_same_shape,
    .write_onnx = write_onnx,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
