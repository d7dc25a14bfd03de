/* Gives each vector along the last axis a length of 1. */
#include <math.h>

#include "nn/layer.h"
#include "nn/layers/states.h"

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    schedule->flops = 3.0 * (double)node_size(node);
    schedule->backward_reads = READS_X;
}

static float dot(const struct call *call, const float *a, const float *b, size_t width) {
    float sum;
    call->kernels->dot_rows(&sum, a, b, 1, width);
    return sum;
}

static void forward(const struct node *node, const struct call *call) {
    const size_t width = shape_last(&node->shape);
    for (size_t at = 0; at < call_size(call, node); at += width) {
        const float *x = call->x[0] + at;
        const float factor = 1 / fmaxf(sqrtf(dot(call, x, x, width)), L2_NORM_LENGTH_MIN);
        call->kernels->scale_rows(call->y + at, x, &factor, 1, width);
    }
}

static void backward(const struct node *node, const struct call *call) {
    const size_t width = shape_last(&node->shape);
    for (size_t at = 0; at < call_size(call, node); at += width) {
        const float *x = call->x[0] + at, *dy = call->dy + at;
        const float square = dot(call, x, x, width),
                    length = fmaxf(sqrtf(square), L2_NORM_LENGTH_MIN);
        const float along = length > L2_NORM_LENGTH_MIN ? dot(call, x, dy, width) / square : 0;
        for (size_t i = 0; i < width; i++)
            call->dx[0][at + i] = (dy[i] - along * x[i]) / length;
    }
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    (void)node;
    const char *length = onnx_op(b, "ReduceL2", x[0], onnx_ints(b, -1));
    return onnx_op(b, "Div", x[0], onnx_op(b, "Max", length, onnx_float(b, L2_NORM_LENGTH_MIN)));
}

const struct layer_type l2_norm_layer = {
    .name = "l2_norm",
    .build = layer_build_same_shape,
    .write_onnx = write_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
