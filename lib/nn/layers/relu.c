/* max(x, 0), where the layer before it cannot absorb it. */
#include "nn/layer.h"

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    schedule->flops = (double)node_size(node);
    schedule->backward_reads = READS_Y;
}

static void forward(const struct node *node, const struct call *call) {
    call->kernels->relu_forward(call->y, call->x[0], call_size(call, node));
}

static void backward(const struct node *node, const struct call *call) {
    call->kernels->relu_backward(call->dx[0], call->dy, call->y, call_size(call, node));
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    (void)node;
    return onnx_op(b, "Relu", x[0]);
}

const struct layer_type relu_layer = {
    .name = "relu",
    .is_activation = true,
    .build = layer_build_same_shape,
    .write_onnx = write_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
