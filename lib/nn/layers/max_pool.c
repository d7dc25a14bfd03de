/* The largest value in each window, or in the whole example, channel by channel. */
#include "base/memory.h"
#include "nn/layers/window.h"

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    pool_schedule(node, schedule);
    schedule->saved_bytes = size_mul(node_size(node), sizeof(uint32_t));
}

static void forward(const struct node *node, const struct call *call) {
    const struct sliding *pool = node->state;
    call->kernels->max_pool_forward(call->y, call->saved, call->x[0],
                                    pool_pixels(node, PASS_FORWARD, call), &pool->window);
}

static void backward(const struct node *node, const struct call *call) {
    const struct sliding *pool = node->state;
    call->kernels->max_pool_backward(call->dx[0], call->dy, call->saved,
                                     pool_pixels(node, PASS_BACKWARD, call), &pool->window);
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    return window_onnx_output(b, node, onnx_op(b, "MaxPool", window_onnx_input(b, node, x[0])));
}

static const char *write_global_onnx(struct onnx_builder *b, const struct node *node,
                                     const char *const *x) {
    return pool_onnx_global(b, node, "ReduceMax", x[0]);
}

const struct layer_type max_pool_layer = {
    .name = "max_pool",
    .keys = pool_keys,
    .state_size = sizeof(struct sliding),
    .complete = pool_complete,
    .build = pool_build,
    .write_onnx = write_onnx,
    .cpu.schedule = schedule_node,
    .cpu.tiles = pool_tiles,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};

const struct layer_type global_max_pool_layer = {
    .name = "global_max_pool",
    .state_size = sizeof(struct sliding),
    .build = pool_build,
    .write_onnx = write_global_onnx,
    .cpu.schedule = schedule_node,
    .cpu.tiles = pool_tiles,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
