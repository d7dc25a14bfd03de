/* The products of two layers' outputs, which have one shape: element by element, or as `dot`,
 * summed over the last axis. */
#include "base/memory.h"
#include "nn/layer.h"

static bool build_multiply(struct node *node, struct param_list *params, struct error *error) {
    (void)params;
    node->shape = node->inputs[0]->shape;
    return node_check_alike(node, error);
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    schedule->flops = 2.0 * (double)node_size(node->inputs[0]);
    schedule->backward_reads = READS_X;
}

static void multiply_forward(const struct node *node, const struct call *call) {
    call->kernels->multiply(call->y, call->x[0], call->x[1], call_size(call, node));
}

static void multiply_backward(const struct node *node, const struct call *call) {
    for (size_t i = 0; i < 2; i++)
        if (call->dx[i])
            call->kernels->multiply(call->dx[i], call->dy, call->x[1 - i], call_size(call, node));
}

static const char *write_multiply_onnx(struct onnx_builder *b, const struct node *node,
                                       const char *const *x) {
    return onnx_fold(b, "Mul", x, node->input_count);
}

const struct layer_type multiply_layer = {
    .name = "multiply",
    .min_inputs = 2,
    .max_inputs = 2,
    .build = build_multiply,
    .write_onnx = write_multiply_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = multiply_forward, [PASS_BACKWARD] = multiply_backward},
};

static bool build_dot(struct node *node, struct param_list *params, struct error *error) {
    if (!build_multiply(node, params, error))
        return false;
    node->shape.rank = size_max(node->shape.rank, 1);
    node->shape.dims[node->shape.rank - 1] = 1;
    return true;
}

static void dot_forward(const struct node *node, const struct call *call) {
    call->kernels->dot_rows(call->y, call->x[0], call->x[1], call_size(call, node),
                            shape_last(&node->inputs[0]->shape));
}

static void dot_backward(const struct node *node, const struct call *call) {
    for (size_t i = 0; i < 2; i++)
        if (call->dx[i])
            call->kernels->scale_rows(call->dx[i], call->x[1 - i], call->dy, call_size(call, node),
                                      shape_last(&node->inputs[0]->shape));
}

static const char *write_dot_onnx(struct onnx_builder *b, const struct node *node,
                                  const char *const *x) {
    return onnx_op(b, "ReduceSum", write_multiply_onnx(b, node, x), onnx_ints(b, node->shape.rank));
}

const struct layer_type dot_layer = {
    .name = "dot",
    .min_inputs = 2,
    .max_inputs = 2,
    .build = build_dot,
    .write_onnx = write_dot_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = dot_forward, [PASS_BACKWARD] = dot_backward},
};
