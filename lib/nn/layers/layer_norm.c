/* Gives each vector along the last axis a mean of 0 and a variance of 1, then a scale and a bias.
 */
#include "base/memory.h"
#include "nn/layer.h"

enum {
    SCALE,
    BIAS
};

static const struct key keys[] = {
    {"epsilon", KEY_NUMBER, 0, "what is added to the variance", .fallback = "1e-6", .min = 1e-30,
     .max = 1},
    {0},
};

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)error;
    node->shape = node->inputs[0]->shape;
    struct shape features = {1, {shape_last(&node->shape)}};
    node_add_param(node, params, "scale", features, INIT_ONES);
    node_add_param(node, params, "bias", features, INIT_ZEROS);
    return true;
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    schedule->flops = 8.0 * (double)node_size(node);
    schedule->saved_bytes = size_mul(node_length(node), sizeof(struct row_moments));
    schedule->backward_reads = READS_X;
}

static double epsilon_of(const struct node *node) {
    return *(const double *)node->state;
}

static struct layer_norm norm_of(const struct node *node) {
    return (struct layer_norm){
        .columns = shape_last(&node->shape),
        .scale = node->params[SCALE]->value,
        .bias = node->params[BIAS]->value,
        .epsilon = (float)epsilon_of(node),
    };
}

static void forward(const struct node *node, const struct call *call) {
    struct layer_norm norm = norm_of(node);
    call->kernels->layer_norm_forward(call->y, call->saved, call->x[0], call->positions, &norm);
}

static void backward(const struct node *node, const struct call *call) {
    struct layer_norm norm = norm_of(node);
    struct layer_norm_gradients gradients = {
        .dx = call->dx[0],
        .dscale = call->gradients[SCALE],
        .dbias = call->gradients[BIAS],
        .dy = call->dy,
        .x = call->x[0],
        .moments = call->saved,
    };
    call->kernels->layer_norm_backward(&gradients, call->positions, &norm);
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const char *y = onnx_op(b, "LayerNormalization", x[0], onnx_weight(b, node->params[SCALE]),
                            onnx_weight(b, node->params[BIAS]));
    onnx_set_float(b, "epsilon", epsilon_of(node));
    return y;
}

const struct layer_type layer_norm_layer = {
    .name = "layer_norm",
    .keys = keys,
    .state_size = sizeof(double),
    .build = build,
    .write_onnx = write_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
