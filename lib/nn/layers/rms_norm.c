/* Divides each vector along the last axis by its root mean square, then multiplies by a scale. */
#include "nn/layers/rms_norm.h"

#include "base/memory.h"
#include "nn/layer.h"

enum {
    SCALE
};

static const struct key keys[] = {
    {"epsilon", KEY_NUMBER, 0, "what is added to the mean square", .fallback = "1e-6", .min = 1e-30,
     .max = 1},
    {0},
};

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)error;
    node->shape = node->inputs[0]->shape;
    node_add_param(node, params, "scale", (struct shape){1, {shape_last(&node->shape)}}, INIT_ONES);
    return true;
}

/* It saves 1 / the root at each position. */
static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    schedule->flops = 4.0 * (double)node_size(node);
    schedule->saved_bytes = size_mul(node_length(node), sizeof(float));
    schedule->backward_reads = READS_X;
}

static double epsilon_of(const struct node *node) {
    return *(const double *)node->state;
}

static struct rms_norm norm_of(const struct node *node) {
    return (struct rms_norm){
        .columns = shape_last(&node->shape),
        .scale = node->params[SCALE]->value,
        .epsilon = (float)epsilon_of(node),
    };
}

static void forward(const struct node *node, const struct call *call) {
    struct rms_norm norm = norm_of(node);
    call->kernels->rms_norm_forward(call->y, call->saved, call->x[0], call->positions, &norm);
}

static void backward(const struct node *node, const struct call *call) {
    struct rms_norm norm = norm_of(node);
    struct rms_norm_gradients gradients = {
        .dx = call->dx[0],
        .dscale = call->gradients[SCALE],
        .dy = call->dy,
        .x = call->x[0],
        .inverse_roots = call->saved,
    };
    call->kernels->rms_norm_backward(&gradients, call->positions, &norm);
}

/* Spelled out, because RMSNormalization needs operator set 23, which few runtimes have. */
const char *rms_norm_write_onnx(struct onnx_builder *b, const char *x, const struct param *scale,
                                double epsilon) {
    const char *mean = onnx_op(b, "ReduceMean", onnx_op(b, "Mul", x, x), onnx_ints(b, -1));
    const char *root = onnx_op(b, "Sqrt", onnx_op(b, "Add", mean, onnx_float(b, epsilon)));
    const char *normal = onnx_op(b, "Div", x, root);
    return onnx_op(b, "Mul", normal, onnx_weight(b, scale));
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    return rms_norm_write_onnx(b, x[0], node->params[SCALE], epsilon_of(node));
}

const struct layer_type rms_norm_layer = {
    .name = "rms_norm",
    .keys = keys,
    .state_size = sizeof(double),
    .build = build,
    .write_onnx = write_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
