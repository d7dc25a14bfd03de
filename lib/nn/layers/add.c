/* The sum of several layers' outputs, which have one shape. It absorbs a ReLU that follows it. */
#include <string.h>

#include "nn/layer.h"

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)params;
    node->shape = node->inputs[0]->shape;
    return node_check_alike(node, error);
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    schedule->flops = (double)node_size(node) * (double)(node->input_count - 1);
    schedule->dx_is_dy = true;
}

static bool absorb(const struct node *node, struct node_schedule *schedule,
                   const struct node *next) {
    (void)node;
    if (!schedule_absorb_relu(schedule, next))
        return false;
    schedule->backward_reads = READS_Y;
    return true;
}

static void forward(const struct node *node, const struct call *call) {
    size_t count = call_size(call, node);
    for (size_t i = 1; i < node->input_count; i++)
        call->kernels->add(call->y, i == 1 ? call->x[0] : call->y, call->x[i], count);
    if (call->schedule->fused_relu)
        call->kernels->relu_forward(call->y, call->y, count);
}

static void backward(const struct node *node, const struct call *call) {
    size_t count = call_size(call, node);
    if (call->schedule->fused_relu)
        call->kernels->relu_backward(call->dy, call->dy, call->y, count);
    for (size_t i = 1; i < node->input_count; i++)
        if (call->dx[i])
            memcpy(call->dx[i], call->dy, count * sizeof(float));
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    return onnx_fold(b, "Add", x, node->input_count);
}

const struct layer_type add_layer = {
    .name = "add",
    .min_inputs = 2,
    .max_inputs = INPUTS_MAX,
    .activates = true,
    .build = build,
    .write_onnx = write_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.absorb = absorb,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
