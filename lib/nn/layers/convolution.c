/* A small convolution goes by rows, with a gradient in each shard. A large one, and any in a wide
 * schedule, is tiled: by pixels for y and dx, and by weights for their gradient, which goes
 * straight to the sink. */
#include "nn/layers/convolution.h"

enum {
    KERNEL = CONVOLUTION_KERNEL,
    BIAS = CONVOLUTION_BIAS,
};

enum forward_round {
    PACK_Y,
    FIND_Y,
};

/* The sink may change the weights, so it comes after dx. */
enum backward_round {
    FIND_DZ, /* undoes ReLU in dy, and takes the bias's gradient in parts */
    PACK_DX,
    FIND_DX,
    FIND_DWEIGHTS,
    SEND_GRADIENTS,
};

void convolution_add_params(struct node *node, struct param_list *params, size_t filters,
                            bool use_bias) {
    const struct window *w = &((const struct sliding *)node->state)->window;
    struct shape shape = {4, {w->size_h, w->size_w, w->channels, filters}};
    node_add_param(node, params, "kernel", shape, INIT_LECUN_NORMAL);
    if (use_bias)
        node_add_param(node, params, "bias", (struct shape){1, {filters}}, INIT_ZEROS);
}

/* The convolution as the kernels see it, with what is fused into it. */
static struct conv fused_conv(const struct node *node, const struct node_schedule *schedule) {
    const struct sliding *pool = schedule->fused_pool ? schedule->fused_pool->state : NULL;
    return (struct conv){
        .window = ((const struct sliding *)node->state)->window,
        .filters = shape_last(&node->shape),
        .relu = schedule->fused_relu,
        .pool_h = pool ? pool->size[0] : 0,
        .pool_w = pool ? pool->size[1] : 0,
    };
}

static bool trains(const struct node *node, size_t param) {
    return param < node->param_count && node->params[param]->role == PARAM_TRAINED;
}

static const float *bias_of(const struct node *node) {
    return node->param_count > BIAS ? node->params[BIAS]->value : NULL;
}

/* Weights of a megabyte leave the cache between two images, and a small image does not repay
 * reading even a quarter of that. */
static bool is_large(const struct node *node) {
    enum {
        CACHED_WEIGHTS = (1 << 20) / sizeof(float),
        SMALL_IMAGE_PIXELS = 36,
    };
    const bool small_image = node_length(node) < SMALL_IMAGE_PIXELS;
    return node->params[KERNEL]->size >= (small_image ? CACHED_WEIGHTS / 4 : CACHED_WEIGHTS);
}

/* The parts of the bias's gradient come first in the backward pass's workspace. */
static size_t dbias_floats(const struct node *node) {
    return trains(node, BIAS) ? WIDE_TILES * shape_last(&node->shape) : 0;
}

/* Makes room for one product. */
static void reserve(struct node_schedule *schedule, const struct node *node,
                    enum conv_product product) {
    const struct conv_tiles tiles = conv_tiles_of(
        &(struct tiled_conv){fused_conv(node, schedule), product, schedule->max_rows});
    const bool forward = product == CONV_Y;
    const size_t floats = size_add(tiles.workspace_floats, forward ? 0 : dbias_floats(node));
    size_t *workspace = &schedule->tilings[forward ? PASS_FORWARD : PASS_BACKWARD].workspace_bytes;
    *workspace = size_max(*workspace, size_mul(floats, sizeof(float)));
    schedule->scratch_bytes =
        size_max(schedule->scratch_bytes, size_mul(tiles.scratch_floats, sizeof(float)));
}

static void schedule_tiles(const struct node *node, struct node_schedule *schedule) {
    schedule->tilings[PASS_FORWARD] = (struct tiling){{"packing", "by pixels"}};
    schedule->tilings[PASS_BACKWARD] = (struct tiling){
        {"ReLU and bias", "packing", "by pixels", "by weights", "sending gradients"},
        dbias_floats(node) * sizeof(float)};
    schedule->streamed_gradients = 1U << KERNEL | 1U << BIAS;
    if (!trains(node, KERNEL))
        schedule->backward_reads &= ~(unsigned)READS_X;
    reserve(schedule, node, CONV_Y);
    if (schedule->wants_dx)
        reserve(schedule, node, CONV_DX);
    if (schedule->training && trains(node, KERNEL))
        reserve(schedule, node, CONV_DWEIGHTS);
}

void convolution_schedule(const struct node *node, struct node_schedule *schedule) {
    const struct conv conv = fused_conv(node, schedule);
    schedule->flops = 2.0 * (double)node->params[KERNEL]->size * (double)node_length(node);
    schedule->backward_reads = READS_X | (conv.relu && !conv.pool_h ? READS_Y : 0);
    if (schedule->wide || is_large(node)) {
        schedule_tiles(node, schedule);
        return;
    }
    schedule->saved_bytes = schedule->fused_pool ? node_size(schedule->fused_pool) : 0;
    schedule->shared_bytes =
        schedule->wants_dx ? size_mul(conv_packed_floats(&conv), sizeof(float)) : 0;
    schedule->scratch_bytes = size_mul(conv_scratch_floats(&conv), sizeof(float));
    schedule->prefetches = true;
    /* Tiles fuse no pool, and copy patches, which few filters do not repay. */
    schedule->prefers_rows = schedule->fused_pool || conv.filters < 16;
}

static struct conv_tiles tiles_of(const struct node *node, const struct call *call,
                                  enum conv_product product) {
    return conv_tiles_of(
        &(struct tiled_conv){fused_conv(node, call->schedule), product, call->rows});
}

static size_t count_dz_tiles(const struct call *call) {
    return size_min(call->positions, WIDE_TILES);
}

size_t convolution_tiles(const struct node *node, enum pass pass, const struct call *call) {
    if (pass == PASS_FORWARD) {
        const struct conv_tiles y = tiles_of(node, call, CONV_Y);
        return call->round == PACK_Y ? y.packing : y.multiplying;
    }
    const struct conv_tiles none = {0};
    const struct conv_tiles dx = call->schedule->wants_dx ? tiles_of(node, call, CONV_DX) : none;
    const struct conv_tiles dweights =
        trains(node, KERNEL) ? tiles_of(node, call, CONV_DWEIGHTS) : none;
    const size_t counts[] = {
        [FIND_DZ] = call->schedule->fused_relu || trains(node, BIAS) ? count_dz_tiles(call) : 0,
        [PACK_DX] = dx.packing,
        [FIND_DX] = dx.multiplying,
        [FIND_DWEIGHTS] = dweights.multiplying,
        [SEND_GRADIENTS] = trains(node, BIAS) + dweights.summing,
    };
    return counts[call->round];
}

static void forward_tile(const struct node *node, const struct call *call) {
    const struct tiled_conv y = {
        .conv = fused_conv(node, call->schedule),
        .product = CONV_Y,
        .images = call->rows,
        .result = call->y,
        .x = call->x[0],
        .weights = node->params[KERNEL]->value,
        .bias = bias_of(node),
        .workspace = call->workspace,
    };
    if (call->round == PACK_Y)
        call->kernels->conv_pack_tile(&y, call->tile);
    else
        call->kernels->conv_tile(&y, call->tile, call->scratch);
}

/* It goes a few pixels at a time, so that the sums find them in cache. */
static void find_dz(const struct node *node, const struct call *call) {
    const size_t filters = shape_last(&node->shape), step = size_div_up(4096, filters);
    const struct slice own =
        slice_of((struct slice){0, call->positions}, call->tile, count_dz_tiles(call));
    for (size_t done = 0; done < own.count; done += step) {
        const size_t at = (own.first + done) * filters, pixels = size_min(step, own.count - done);
        if (call->schedule->fused_relu)
            call->kernels->relu_backward(call->dy + at, call->dy + at, call->y + at,
                                         pixels * filters);
        if (trains(node, BIAS))
            call->kernels->sum_rows((float *)call->workspace + call->tile * filters, call->dy + at,
                                    pixels, filters, filters, done > 0);
    }
}

/* The bias has the first tile. */
static void send_gradients(const struct node *node, const struct call *call,
                           const struct tiled_conv *dweights) {
    const struct gradient_sink *sink = &call->batch->sink;
    const size_t filters = dweights->conv.filters;
    if (trains(node, BIAS) && call->tile == 0) {
        call->kernels->sum_rows(call->workspace, call->workspace, count_dz_tiles(call), filters,
                                filters, false);
        sink->take(sink->context, node->params[BIAS], 0, filters, call->workspace);
        return;
    }
    const struct slice piece =
        call->kernels->conv_sum_tile(dweights, call->tile - trains(node, BIAS), call->scratch);
    sink->take(sink->context, node->params[KERNEL], piece.first, piece.count, call->scratch);
}

static void backward_tile(const struct node *node, const struct call *call) {
    const struct tiled_conv tiled = {
        .conv = fused_conv(node, call->schedule),
        .product = call->round <= FIND_DX ? CONV_DX : CONV_DWEIGHTS,
        .images = call->rows,
        .result = call->dx[0],
        .x = call->x[0],
        .weights = node->params[KERNEL]->value,
        .dy = call->dy,
        .workspace = (float *)call->workspace + dbias_floats(node),
    };
    if (call->round == FIND_DZ)
        find_dz(node, call);
    else if (call->round == PACK_DX)
        call->kernels->conv_pack_tile(&tiled, call->tile);
    else if (call->round == SEND_GRADIENTS)
        send_gradients(node, call, &tiled);
    else
        call->kernels->conv_tile(&tiled, call->tile, call->scratch);
}

void convolution_prepare(const struct node *node, const struct call *call) {
    const struct conv conv = fused_conv(node, call->schedule);
    call->kernels->conv_pack(call->shared, node->params[KERNEL]->value, &conv);
}

static struct conv conv_for_rows(const struct node *node, const struct call *call) {
    struct conv conv = fused_conv(node, call->schedule);
    conv.prefetches = call->prefetches;
    return conv;
}

static void forward_rows(const struct node *node, const struct call *call) {
    const struct conv conv = conv_for_rows(node, call);
    call->kernels->conv_forward(call->y, call->saved, call->x[0], node->params[KERNEL]->value,
                                bias_of(node), call->rows, &conv, call->scratch);
}

static void backward_rows(const struct node *node, const struct call *call) {
    const struct conv conv = conv_for_rows(node, call);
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

void convolution_forward(const struct node *node, const struct call *call) {
    (schedule_is_tiled(call->schedule, PASS_FORWARD) ? forward_tile : forward_rows)(node, call);
}

void convolution_backward(const struct node *node, const struct call *call) {
    (schedule_is_tiled(call->schedule, PASS_BACKWARD) ? backward_tile : backward_rows)(node, call);
}
