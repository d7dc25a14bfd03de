/* A gated linear unit: the activation of the first half of the last axis, times the second half. */
#include "base/memory.h"
#include "nn/layer.h"

static const char *const gate_names[] = {"gelu", "gelu_erf", "silu", "sigmoid", NULL};

static const struct {
    enum activation activation;
    const struct layer_type *layer;
} gates[] = {
    {ACTIVATION_GELU, &gelu_layer},
    {ACTIVATION_GELU_ERF, &gelu_erf_layer},
    {ACTIVATION_SILU, &silu_layer},
    {ACTIVATION_SIGMOID, &sigmoid_layer},
};

static const struct key keys[] = {
    {"gate", KEY_CHOICE, 0, "the activation of the first half", .fallback = "\"silu\"",
     .choices = gate_names},
    {0},
};

static int gate_of(const struct node *node) {
    return *(const int *)node->state;
}

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)params;
    node->shape = node->inputs[0]->shape;
    if (shape_last(&node->shape) % 2 != 0)
        return fail_key(error, node->path.text, "",
                        "halves the last axis, but \"%s\" gives the shape %s",
                        node->inputs[0]->name, shape_text(&node->shape).text);
    node->shape.dims[node->shape.rank - 1] /= 2;
    return true;
}

/* The backward pass computes the activation again, in the scratch. */
static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    schedule->flops = 30.0 * (double)node_size(node);
    schedule->scratch_bytes = shape_last(&node->shape) * sizeof(float);
    schedule->backward_reads = READS_X;
}

static void forward(const struct node *node, const struct call *call) {
    const size_t width = shape_last(&node->shape);
    for (size_t i = 0; i < call->positions; i++) {
        const float *gate = call->x[0] + 2 * i * width;
        float *y = call->y + i * width;
        call->kernels->activation_forward(y, gate, width, gates[gate_of(node)].activation);
        call->kernels->multiply(y, y, gate + width, width);
    }
}

static void backward(const struct node *node, const struct call *call) {
    const enum activation activation = gates[gate_of(node)].activation;
    const size_t width = shape_last(&node->shape);
    float *opened = call->scratch;
    for (size_t i = 0; i < call->positions; i++) {
        const float *gate = call->x[0] + 2 * i * width, *dy = call->dy + i * width;
        float *dgate = call->dx[0] + 2 * i * width;
        call->kernels->activation_forward(opened, gate, width, activation);
        call->kernels->multiply(dgate + width, dy, opened, width);
        call->kernels->multiply(dgate, dy, gate + width, width);
        call->kernels->activation_backward(
            dgate, dgate, activation == ACTIVATION_SIGMOID ? opened : gate, width, activation);
    }
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const size_t width = shape_last(&node->shape);
    const char *gate = onnx_slice(b, x[0], 0, width);
    const char *opened = gates[gate_of(node)].layer->write_onnx(b, node, &gate);
    return onnx_op(b, "Mul", opened, onnx_slice(b, x[0], width, width));
}

const struct layer_type glu_layer = {
    .name = "glu",
    .keys = keys,
    .state_size = sizeof(int),
    .build = build,
    .write_onnx = write_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
