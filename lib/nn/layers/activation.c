/* GELU in its two forms, SiLU, tanh and the sigmoid. */
#include <math.h>

#include "nn/layer.h"

static enum activation activation_of(const struct node *node) {
    return *(const enum activation *)node->state;
}

static bool build(struct node *node, enum activation activation) {
    *(enum activation *)node->state = activation;
    node->shape = node->inputs[0]->shape;
    return true;
}

static bool build_gelu(struct node *node, struct param_list *params, struct error *error) {
    (void)params, (void)error;
    return build(node, ACTIVATION_GELU);
}

static bool build_gelu_erf(struct node *node, struct param_list *params, struct error *error) {
    (void)params, (void)error;
    return build(node, ACTIVATION_GELU_ERF);
}

static bool build_silu(struct node *node, struct param_list *params, struct error *error) {
    (void)params, (void)error;
    return build(node, ACTIVATION_SILU);
}

static bool build_tanh(struct node *node, struct param_list *params, struct error *error) {
    (void)params, (void)error;
    return build(node, ACTIVATION_TANH);
}

static bool build_sigmoid(struct node *node, struct param_list *params, struct error *error) {
    (void)params, (void)error;
    return build(node, ACTIVATION_SIGMOID);
}

/* The slopes of tanh and the sigmoid follow from their outputs. */
static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    enum activation activation = activation_of(node);
    bool from_output = activation == ACTIVATION_TANH || activation == ACTIVATION_SIGMOID;
    schedule->flops = 30.0 * (double)node_size(node);
    schedule->backward_reads = from_output ? READS_Y : READS_X;
}

static void forward(const struct node *node, const struct call *call) {
    call->kernels->activation_forward(call->y, call->x[0], call_size(call, node),
                                      activation_of(node));
}

static void backward(const struct node *node, const struct call *call) {
    const float *at = call->schedule->backward_reads == READS_X ? call->x[0] : call->y;
    call->kernels->activation_backward(call->dx[0], call->dy, at, call_size(call, node),
                                       activation_of(node));
}

/* (1 + tanh(u)) / 2 is sigmoid(2u). The operator Gelu would take a newer operator set. */
static const char *write_gelu_onnx(struct onnx_builder *b, const struct node *node,
                                   const char *const *x) {
    (void)node;
    const char *cubic =
        onnx_fold(b, "Mul", ONNX_LIST(const char *, onnx_float(b, 0.044715), x[0], x[0], x[0]));
    const char *twice_u =
        onnx_op(b, "Mul", onnx_op(b, "Add", x[0], cubic), onnx_float(b, 2 * sqrt(2 / M_PI)));
    return onnx_op(b, "Mul", x[0], onnx_op(b, "Sigmoid", twice_u));
}

static const char *write_gelu_erf_onnx(struct onnx_builder *b, const struct node *node,
                                       const char *const *x) {
    (void)node;
    const char *erf = onnx_op(b, "Erf", onnx_op(b, "Div", x[0], onnx_float(b, M_SQRT2)));
    const char *product = onnx_op(b, "Mul", x[0], onnx_op(b, "Add", erf, onnx_float(b, 1)));
    return onnx_op(b, "Mul", product, onnx_float(b, 0.5));
}

static const char *write_silu_onnx(struct onnx_builder *b, const struct node *node,
                                   const char *const *x) {
    (void)node;
    return onnx_op(b, "Mul", x[0], onnx_op(b, "Sigmoid", x[0]));
}

static const char *write_tanh_onnx(struct onnx_builder *b, const struct node *node,
                                   const char *const *x) {
    (void)node;
    return onnx_op(b, "Tanh", x[0]);
}

static const char *write_sigmoid_onnx(struct onnx_builder *b, const struct node *node,
                                      const char *const *x) {
    (void)node;
    return onnx_op(b, "Sigmoid", x[0]);
}

const struct layer_type gelu_layer = {
    .name = "gelu",
    .state_size = sizeof(enum activation),
    .is_activation = true,
    .build = build_gelu,
    .write_onnx = write_gelu_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};

const struct layer_type gelu_erf_layer = {
    .name = "gelu_erf",
    .state_size = sizeof(enum activation),
    .is_activation = true,
    .build = build_gelu_erf,
    .write_onnx = write_gelu_erf_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};

const struct layer_type silu_layer = {
    .name = "silu",
    .state_size = sizeof(enum activation),
    .is_activation = true,
    .build = build_silu,
    .write_onnx = write_silu_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};

const struct layer_type tanh_layer = {
    .name = "tanh",
    .state_size = sizeof(enum activation),
    .is_activation = true,
    .build = build_tanh,
    .write_onnx = write_tanh_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};

const struct layer_type sigmoid_layer = {
    .name = "sigmoid",
    .state_size = sizeof(enum activation),
    .is_activation = true,
    .build = build_sigmoid,
    .write_onnx = write_sigmoid_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
