/* Multiplies each feature by a learned factor, as LayerScale does. */
#include <string.h>

#include "nn/layer.h"

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)error;
    node->shape = node->inputs[0]->shape;
    node_add_param(node, params, "scale", (struct shape){1, {shape_last(&node->shape)}}, INIT_ONES);
    return true;
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    schedule->flops = (double)node_size(node);
    schedule->scratch_bytes = 2 * shape_last(&node->shape) * sizeof(double);
    schedule->backward_reads = node_is_trained(node) ? READS_X : 0;
}

static void apply(float *out, const float *in, const struct node *node, const struct call *call) {
    const size_t width = shape_last(&node->shape);
    for (size_t i = 0; i < call->positions; i++)
        call->kernels->multiply(out + i * width, in + i * width, node->params[0]->value, width);
}

static void forward(const struct node *node, const struct call *call) {
    apply(call->y, call->x[0], node, call);
}

static void backward(const struct node *node, const struct call *call) {
    const size_t width = shape_last(&node->shape);
    if (call->dx[0])
        apply(call->dx[0], call->dy, node, call);
    if (!call->gradients[0])
        return;
    double *sums = memset(call->scratch, 0, 2 * width * sizeof(double)), *products = sums + width;
    call->kernels->sum_products(sums, products, call->dy, call->x[0], call->positions, width);
    for (size_t i = 0; i < width; i++)
        call->gradients[0][i] += (float)products[i];
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    return onnx_op(b, "Mul", x[0], onnx_weight(b, node->params[0]));
}

const struct layer_type scale_layer = {
    .name = "scale",
    .build = build,
    .write_onnx = write_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
