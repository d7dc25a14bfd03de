/* Two-dimensional convolution, channels last.
 *
 * It absorbs a ReLU that follows it. Unless it is tiled, it absorbs a max pool too, in either order
 * since they commute. Only the pooled output is then stored, and the backward pass visits only the
 * gradients that survive. */
#include "nn/layers/convolution.h"

struct conv2d {
    struct sliding sliding; /* first, for window_onnx_output */
    size_t filters;
    bool use_bias;
};

static const struct key keys[] = {
    {"filters", KEY_SIZE, offsetof(struct conv2d, filters), "the number of output channels",
     .required = true, .min = 1, .max = 1 << 16},
    {"kernel", KEY_PAIR, offsetof(struct conv2d, sliding.size), "the window's height and width",
     .required = true, .min = 1, .max = WINDOW_SIDE_MAX},
    {"stride", KEY_PAIR, offsetof(struct conv2d, sliding.stride), "the step between windows",
     .fallback = "1", .min = 1, .max = WINDOW_SIDE_MAX},
    {"padding", KEY_CHOICE, offsetof(struct conv2d, sliding.padding),
     "whether windows pass the edges", .fallback = "\"same\"", .choices = padding_names},
    {"use_bias", KEY_BOOL, offsetof(struct conv2d, use_bias), "whether a bias is added",
     .fallback = "true"},
    {0},
};

static bool build(struct node *node, struct param_list *params, struct error *error) {
    struct conv2d *layer = node->state;
    if (!window_build(node, &layer->sliding, "kernel", error))
        return false;
    node->shape.dims[2] = layer->filters;
    convolution_add_params(node, params, layer->filters, layer->use_bias);
    return true;
}

/* Whether its windows lie side by side, and a byte can tell which value won in one. */
static bool tiles_plane(const struct sliding *pool) {
    return pool->padding == PADDING_VALID && pool->size[0] == pool->stride[0] &&
           pool->size[1] == pool->stride[1] && pool->size[0] * pool->size[1] <= UINT8_MAX;
}

static bool can_absorb_pool(const struct node_schedule *schedule, const struct node *next) {
    return next->type == &max_pool_layer && !schedule->fused_pool && tiles_plane(next->state) &&
           !schedule_is_tiled(schedule, PASS_FORWARD);
}

static bool absorb(const struct node *node, struct node_schedule *schedule,
                   const struct node *next) {
    if (can_absorb_pool(schedule, next))
        schedule->fused_pool = next;
    else if (!schedule_absorb_relu(schedule, next))
        return false;
    convolution_schedule(node, schedule);
    return true;
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const char *inputs[] = {
        window_onnx_input(b, node, x[0]),
        onnx_transpose(b, onnx_weight(b, node->params[CONVOLUTION_KERNEL]), 3, 2, 0, 1),
        node->param_count > 1 ? onnx_weight(b, node->params[CONVOLUTION_BIAS]) : NULL,
    };
    return window_onnx_output(b, node, onnx_op_of(b, "Conv", inputs, inputs[2] ? 3 : 2));
}

const struct layer_type conv2d_layer = {
    .name = "conv2d",
    .keys = keys,
    .state_size = sizeof(struct conv2d),
    .activates = true,
    .build = build,
    .write_onnx = write_onnx,
    .cpu.schedule = convolution_schedule,
    .cpu.absorb = absorb,
    .cpu.tiles = convolution_tiles,
    .cpu.passes = {[PASS_PREPARE] = convolution_prepare,
                   [PASS_FORWARD] = convolution_forward,
                   [PASS_BACKWARD] = convolution_backward},
};
