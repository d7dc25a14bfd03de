/* Divides each vector along the last axis by its root mean square, then multiplies by a scale. */
#include <math.h>

#include "base/memory.h"
#include "nn/layer.h"

enum {
    SCALE
};

struct settings {
    double epsilon;
};

static const struct key keys[] = {
    {"epsilon", KEY_NUMBER, offsetof(struct settings, epsilon), "what is added to the mean square",
     .fallback = "1e-6", .min = 1e-30, .max = 1},
    {0},
};

static size_t positions(const struct node *node) {
    return node_size(node) / shape_last(&node->shape);
}

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)error;
    node->shape = node->inputs[0]->shape;
    node_add_param(node, params, "scale", (struct shape){1, {shape_last(&node->shape)}}, INIT_ONES);
    return true;
}

/* It saves 1 / the root at each position. */
static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    schedule->flops = 4.0 * (double)node_size(node);
    schedule->saved_bytes = size_mul(positions(node), sizeof(float));
    schedule->backward_reads = READS_X;
}

static double epsilon_of(const struct node *node) {
    return ((const struct settings *)node->state)->epsilon;
}

static void forward(const struct node *node, const struct call *call) {
    const size_t columns = shape_last(&node->shape);
    const float *scale = node->params[SCALE]->value, *x = call->x[0];
    float *y = call->y, *inverse_roots = call->saved;
    for (size_t i = 0; i < call->rows * positions(node); i++, x += columns, y += columns) {
        double squares = 0;
        for (size_t j = 0; j < columns; j++)
            squares += (double)x[j] * x[j];
        float inverse = (float)(1 / sqrt(squares / (double)columns + epsilon_of(node)));
        for (size_t j = 0; j < columns; j++)
            y[j] = x[j] * inverse * scale[j];
        if (inverse_roots)
            inverse_roots[i] = inverse;
    }
}

static void backward(const struct node *node, const struct call *call) {
    const size_t columns = shape_last(&node->shape);
    const float *scale = node->params[SCALE]->value, *inverse_roots = call->saved;
    float *dx = call->dx[0], *dscale = call->gradients[SCALE];
    for (size_t i = 0; i < call->rows * positions(node); i++) {
        const float *x = call->x[0] + i * columns, *dy = call->dy + i * columns;
        double inverse = inverse_roots[i], slope = 0;
        for (size_t j = 0; j < columns; j++) {
            slope += dy[j] * (x[j] * inverse) * scale[j] / (double)columns;
            if (dscale)
                dscale[j] += (float)(dy[j] * (x[j] * inverse));
        }
        for (size_t j = 0; dx && j < columns; j++)
            dx[i * columns + j] =
                (float)(((double)dy[j] * scale[j] - x[j] * inverse * slope) * inverse);
    }
}

/* Spelled out, because RMSNormalization needs operator set 23, which few runtimes have. */
static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const char *mean = onnx_op(b, "Mul", x[0], x[0]);
    if (node->shape.rank > 0) /* or the last axis would be the batch */
        mean = onnx_op(b, "ReduceMean", mean, onnx_ints(b, -1));
    const char *root = onnx_op(b, "Sqrt", onnx_op(b, "Add", mean, onnx_float(b, epsilon_of(node))));
    const char *normal = onnx_op(b, "Div", x[0], root);
    return onnx_op(b, "Mul", normal, onnx_weight(b, node->params[SCALE]));
}

const struct layer_type rms_norm_layer = {
    .name = "rms_norm",
    .keys = keys,
    .state_size = sizeof(struct settings),
    .build = build,
    .write_onnx = write_onnx,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
