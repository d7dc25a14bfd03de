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
    struct sliding sliding;
    bool use_bias;
    struct conv conv;
};

static const struct key keys[] = {
    {"filters", KEY_SIZE, offsetof(struct conv2d, conv.filters), "the number of output channels",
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

static void describe(struct node *node) {
    const struct conv *conv = &((const struct conv2d *)node->state)->conv;
    node->saved_bytes = conv->pool_h ? node_size(node) : 0;
    node->shared_bytes = size_mul(conv_packed_floats(conv), sizeof(float));
    node->scratch_bytes = size_mul(conv_scratch_floats(conv), sizeof(float));
    node->backward_reads = READS_X | (conv->relu && !conv->pool_h ? READS_Y : 0);
}

static bool build(struct node *node, struct param_list *params, struct error *error) {
    struct conv2d *layer = node->state;
    if (!window_build(node, &layer->sliding, "kernel", error))
        return false;
    const struct window *window = &layer->sliding.window;
    size_t filters = layer->conv.filters;
    layer->conv.window = *window;
    node->shape.dims[2] = filters;

    struct shape shape = {4, {window->size_h, window->size_w, window->channels, filters}};
    const struct param *kernel = node_add_param(node, params, "kernel", shape, INIT_LECUN_NORMAL);
    if (layer->use_bias)
        node_add_param(node, params, "bias", (struct shape){1, {filters}}, INIT_ZEROS);
    node->flops = 2.0 * (double)kernel->size * (double)(window->out_h * window->out_w);
    describe(node);
    return true;
}

static bool tiles_plane(const struct sliding *pool) {
    return pool->padding == PADDING_VALID && pool->size[0] == pool->stride[0] &&
           pool->size[1] == pool->stride[1] && pool->size[0] * pool->size[1] <= UINT8_MAX;
}

static bool absorb(struct node *node, const struct node *next) {
    struct conv *conv = &((struct conv2d *)node->state)->conv;
    if (next->type == &relu_layer) {
        conv->relu = true;
    } else if (next->type == &max_pool_layer && !conv->pool_h && tiles_plane(next->state) &&
               conv_suits_pool(conv)) {
        const struct sliding *pool = next->state;
        conv->pool_h = pool->size[0];
        conv->pool_w = pool->size[1];
        node->shape = next->shape;
    } else {
        return false;
    }
    describe(node);
    return true;
}

static void prepare(const struct node *node, const struct call *call) {
    const struct conv2d *layer = node->state;
    call->kernels->conv_pack(call->shared, node->params[KERNEL]->value, &layer->conv);
}

static struct conv conv_for(const struct node *node, const struct call *call) {
    struct conv conv = ((const struct conv2d *)node->state)->conv;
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
    .prefetches = true,
    .build = build,
    .write_onnx = write_onnx,
    .absorb = absorb,
    .passes = {[PASS_PREPARE] = prepare, [PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
