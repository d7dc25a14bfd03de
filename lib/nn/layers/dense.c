/* y = x kernel + bias over the last axis. It absorbs a ReLU that follows it.
 *
 * A small kernel is used within each shard. A large one on flat inputs is cut into bands
 * (dense_bands.c). In a wide model, a large one on many positions has each of its three products
 * cut into tiles of the result. */
#include "nn/layers/dense.h"

#include "base/memory.h"
#include "nn/layers/dense_parts.h"
#include "nn/product_tiles.h"

enum dense_method {
    IN_SHARDS,
    IN_BANDS,
    IN_TILES,
};

enum {
    BANDED_WEIGHTS_MIN = 32768,
    /* In a wide model, a smaller kernel may have a gradient in each shard of positions. */
    WIDE_WEIGHTS_MIN = 16384,
};

static const struct key keys[] = {
    {"units", KEY_SIZE, offsetof(struct dense, units), "the number of outputs", .required = true,
     .min = 1, .max = 1 << 24},
    {"use_bias", KEY_BOOL, offsetof(struct dense, use_bias), "whether a bias is added",
     .fallback = "true"},
    {0},
};

void dense_set_size(struct node *node, struct dense_size size) {
    struct dense *dense = node->state;
    dense->units = size.units;
    dense->like = size.like;
    dense->like_features = size_max(size.like_features, 1);
}

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)error;
    struct dense *dense = node->state;
    const struct shape *in = &node->inputs[0]->shape;
    if (dense->like)
        dense->units *= shape_last(&dense->like->shape) / dense->like_features;
    dense->features = shape_last(in);
    dense->is_flat = node_length(node->inputs[0]) == 1;

    node->shape = *in;
    node->shape.rank = size_max(in->rank, 1);
    node->shape.dims[node->shape.rank - 1] = dense->units;
    node_add_param(node, params, "kernel", (struct shape){2, {dense->features, dense->units}},
                   INIT_LECUN_NORMAL)
        ->may_be_narrow = !dense->is_flat;
    if (dense->use_bias)
        node_add_param(node, params, "bias", (struct shape){1, {dense->units}}, INIT_ZEROS);
    return true;
}

static enum dense_method method_of(const struct node *node, const struct node_schedule *schedule) {
    const struct dense *dense = node->state;
    const size_t weights = node->params[KERNEL]->size;
    if (dense->is_flat)
        return weights >= BANDED_WEIGHTS_MIN ? IN_BANDS : IN_SHARDS;
    return schedule->wide && weights >= WIDE_WEIGHTS_MIN ? IN_TILES : IN_SHARDS;
}

static void tile_products(struct node_schedule *schedule) {
    schedule->tilings[PASS_FORWARD] = schedule->tilings[PASS_BACKWARD] =
        (struct tiling){{"in tiles"}, .takes_runs = 1};
    schedule->scratch_bytes = MATMUL_LARGE_SCRATCH_FLOATS * sizeof(float);
    schedule->whole_gradients = 1U << KERNEL;
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    const struct dense *dense = node->state;
    const enum dense_method method = method_of(node, schedule);
    schedule->flops = 2.0 * (double)node->params[KERNEL]->size * (double)node_length(node);
    schedule->scratch_bytes = param_matmul_scratch_bytes(node->params[KERNEL]);
    schedule->backward_reads = trains_kernel(node) ? READS_X : 0;
    schedule->fresh_params = 1U << KERNEL;
    schedule->prefetches = true;
    if (method == IN_BANDS)
        dense_bands_schedule(node, schedule);
    else if (method == IN_TILES)
        tile_products(schedule);
    else if (schedule->wants_dx && !node->params[KERNEL]->is_narrow)
        schedule->shared_bytes =
            size_mul(matmul_packed_floats(dense->features, dense->units), sizeof(float));
}

static bool absorb(const struct node *node, struct node_schedule *schedule,
                   const struct node *next) {
    (void)node;
    if (!schedule_absorb_relu(schedule, next))
        return false;
    schedule->backward_rows_reads = READS_Y;
    return true;
}

/* The two products of the backward pass share a round, and those for dx are its first tiles. */
static size_t count_dx_tiles(const struct dense *dense, const struct call *call) {
    return call->schedule->wants_dx ? product_tiles(call->positions, dense->features) : 0;
}

static size_t count_product_tiles(const struct node *node, enum pass pass,
                                  const struct call *call) {
    const struct dense *dense = node->state;
    if (pass == PASS_FORWARD)
        return product_tiles(call->positions, dense->units);
    return count_dx_tiles(dense, call) +
           (trains_kernel(node) ? product_tiles(dense->features, dense->units) : 0);
}

static size_t tiles(const struct node *node, enum pass pass, const struct call *call) {
    return method_of(node, call->schedule) == IN_BANDS ? dense_bands_tiles(node, pass, call)
                                                       : count_product_tiles(node, pass, call);
}

/* Packs the kernel as the product for dx reads it. */
static void prepare(const struct node *node, const struct call *call) {
    const struct dense *dense = node->state;
    const struct matmul product = {
        .n = dense->features,
        .k = dense->units,
        .b = node->params[KERNEL]->value,
        .b_stride = dense->units,
        .transpose_b = true,
    };
    call->kernels->matmul_pack(call->shared, &product);
}

static void forward(const struct node *node, const struct call *call) {
    const enum dense_method method = method_of(node, call->schedule);
    if (method == IN_BANDS) {
        dense_bands_forward(node, call);
        return;
    }
    const struct matmul product = dense_y_product(node, call);
    if (method == IN_TILES)
        product_tiles_run(call, product, 0);
    else
        call->kernels->matmul(&product, call->scratch);
}

static void backward_rows(const struct node *node, const struct call *call) {
    const struct dense *dense = node->state;
    size_t rows = call->positions;
    if (call->schedule->fused_relu)
        call->kernels->relu_backward(call->dy, call->dy, call->y, rows * dense->units);
    if (call->gradients[BIAS])
        call->kernels->sum_rows(call->gradients[BIAS], call->dy, rows, dense->units, dense->units,
                                true);
}

static void backward_shard(const struct node *node, const struct call *call) {
    const struct dense *dense = node->state;
    if (call->dx[0]) {
        struct matmul product = dense_dx_product(node, call, 0, dense->features);
        product.prefetches = call->prefetches;
        call->kernels->matmul(&product, call->scratch);
    }
    if (call->gradients[KERNEL]) {
        struct matmul product =
            dense_kernel_product(node, call, call->gradients[KERNEL], 0, dense->features);
        product.prefetches = call->prefetches;
        call->kernels->matmul(&product, call->scratch);
    }
}

static void backward_tiles(const struct node *node, const struct call *call) {
    const struct dense *dense = node->state;
    float *gradient = call->gradients[KERNEL];
    if (call->dx[0])
        product_tiles_run(call, dense_dx_product(node, call, 0, dense->features), 0);
    if (gradient)
        product_tiles_run(call, dense_kernel_product(node, call, gradient, 0, dense->features),
                          count_dx_tiles(dense, call));
}

static void backward(const struct node *node, const struct call *call) {
    static pass_function *const methods[] = {[IN_SHARDS] = backward_shard,
                                             [IN_BANDS] = dense_bands_backward,
                                             [IN_TILES] = backward_tiles};
    methods[method_of(node, call->schedule)](node, call);
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const char *y = onnx_op(b, "MatMul", x[0], onnx_weight(b, node->params[KERNEL]));
    return node->param_count > 1 ? onnx_op(b, "Add", y, onnx_weight(b, node->params[BIAS])) : y;
}

const struct layer_type dense_layer = {
    .name = "dense",
    .keys = keys,
    .state_size = sizeof(struct dense),
    .activates = true,
    .build = build,
    .write_onnx = write_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.absorb = absorb,
    .cpu.tiles = tiles,
    .cpu.passes = {[PASS_PREPARE] = prepare,
                   [PASS_FORWARD_PARTS] = dense_bands_forward_parts,
                   [PASS_FORWARD] = forward,
                   [PASS_BACKWARD_ROWS] = backward_rows,
                   [PASS_BACKWARD] = backward},
};
