/* Two-dimensional convolution, channels last.
 *
 * It absorbs a ReLU and a max pool that follow it, in either order since they commute. Only the
 * pooled output is then stored, and the backward pass visits only the gradients that survive. */
#include "base/memory.h"
#include "nn/layers/window.h"

enum {
    KERNEL,
    BIAS
};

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
    const struct window *window = &layer->sliding.window;
    size_t filters = layer->filters;
    node->shape.dims[2] = filters;

    struct shape shape = {4, {window->size_h, window->size_w, window->channels, filters}};
    node_add_param(node, params, "kernel", shape, INIT_LECUN_NORMAL);
    if (layer->use_bias)
        node_add_param(node, params, "bias", (struct shape){1, {filters}}, INIT_ZEROS);
    return true;
}

/* The convolution as the kernels see it, with what is fused into it. */
static struct conv fused_conv(const struct node *node, const struct node_schedule *schedule) {
    const struct conv2d *layer = node->state;
    const struct sliding *pool = schedule->fused_pool ? schedule->fused_pool->state : NULL;
    return (struct conv){
        .window = layer->sliding.window,
        .filters = layer->filters,
        .relu = schedule->fused_relu,
        .pool_h = pool ? pool->size[0] : 0,
        .pool_w = pool ? pool->size[1] : 0,
    };
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    const struct conv conv = fused_conv(node, schedule);
    const size_t pixels = conv.window.out_h * conv.window.out_w;
    schedule->flops = 2.0 * (double)node->params[KERNEL]->size * (double)pixels;
    schedule->saved_bytes = schedule->fused_pool ? node_size(schedule->fused_pool) : 0;
    schedule->shared_bytes = size_mul(conv_packed_floats(&conv), sizeof(float));
    schedule->scratch_bytes = size_mul(conv_scratch_floats(&conv), sizeof(float));
    schedule->backward_reads = READS_X | (conv.relu && !conv.pool_h ? READS_Y : 0);
    schedule->prefetches = true;
}

/* Whether its windows lie side by side, and a byte can tell which value won in one. */
static bool tiles_plane(const struct sliding *pool) {
    return pool->padding == PADDING_VALID && pool->size[0] == pool->stride[0] &&
           pool->size[1] == pool->stride[1] && pool->size[0] * pool->size[1] <= UINT8_MAX;
}

static bool can_absorb_pool(const struct node *node, const struct node_schedule *schedule,
                            const struct node *next) {
    const struct conv conv = fused_conv(node, schedule);
    return next->type == &max_pool_layer && !schedule->fused_pool && tiles_plane(next->state) &&
           conv_suits_pool(&conv);
}

static bool absorb(const struct node *node, struct node_schedule *schedule,
                   const struct node *next) {
    if (can_absorb_pool(node, schedule, next))
        schedule->fused_pool = next;
    else if (!schedule_absorb_relu(schedule, next))
        return false;
    schedule_node(node, schedule);
    return true;
}

static void prepare(const struct node *node, const struct call *call) {
    const struct conv conv = fused_conv(node, call->schedule);
    call->kernels->conv_pack(call->shared, node->params[KERNEL]->value, &conv);
}

static struct conv conv_for(const struct node *node, const struct call *call) {
    struct conv conv = fused_conv(node, call->schedule);
    conv.prefetches = call->prefetches;
    return conv;
}

static void forward(const struct node *node, const struct call *call) {
    const struct conv2d *layer = node->state;
    const struct conv conv = conv_for(node, call);
    call->kernels->conv_forward(call->y, call->saved, call->x[0], node->params[KERNEL]->value,
                                layer->use_bias ? node->params[BIAS]->value : NULL, call->rows,
                                &conv, call->scratch);
}

static void backward(const struct node *node, const struct call *call) {
    const struct conv conv = conv_for(node, call);
    struct conv_gradients gradients = {
        .dx = call->dx[0],
        .dweights = call->gradients[KERNEL],
        .dbias = call->gradients[BIAS],
        .dy = call->dy,
        .x = call->x[0],
        .y = call->y,
        .winners = call->saved,
        .packed = call->shared,
    };
    call->kernels->conv_backward(&gradients, call->rows, &conv, call->scratch);
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const char *inputs[] = {
        window_onnx_input(b, node, x[0]),
        onnx_transpose(b, onnx_weight(b, node->params[KERNEL]), 3, 2, 0, 1),
        node->param_count > 1 ? onnx_weight(b, node->params[BIAS]) : NULL,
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
    .cpu.schedule = schedule_node,
    .cpu.absorb = absorb,
    .cpu.passes = {[PASS_PREPARE] = prepare, [PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
