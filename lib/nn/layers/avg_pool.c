/* The mean of each window, or of the whole example, channel by channel. Padding counts as zeros. */
#include "nn/layers/window.h"

static void forward(const struct node *node, const struct call *call) {
    const struct sliding *pool = node->state;
    call->kernels->avg_pool_forward(call->y, call->x[0], pool_pixels(node, PASS_FORWARD, call),
                                    &pool->window);
}

static void backward(const struct node *node, const struct call *call) {
    const struct sliding *pool = node->state;
    call->kernels->avg_pool_backward(call->dx[0], call->dy, pool_pixels(node, PASS_BACKWARD, call),
                                     &pool->window);
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const char *y = onnx_op(b, "AveragePool", window_onnx_input(b, node, x[0]));
    onnx_set_int(b, "count_include_pad", 1);
    return window_onnx_output(b, node, y);
}

static const char *write_global_onnx(struct onnx_builder *b, const struct node *node,
                                     const char *const *x) {
    return pool_onnx_global(b, node, "ReduceMean", x[0]);
}

const struct layer_type avg_pool_layer = {
    .name = "avg_pool",
    .keys = pool_keys,
    .state_size = sizeof(struct sliding),
    .complete = pool_complete,
    .build = pool_build,
    .write_onnx = write_onnx,
    .cpu.schedule = pool_schedule,
    .cpu.tiles = pool_tiles,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};

const struct layer_type global_avg_pool_layer = {
    .name = "global_avg_pool",
    .state_size = sizeof(struct sliding),
    .build = pool_build,
    .write_onnx = write_global_onnx,
    .cpu.schedule = pool_schedule,
    .cpu.tiles = pool_tiles,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
