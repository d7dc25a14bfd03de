/* y = x kernel + bias over the last axis. It absorbs a ReLU that follows it.
 *
 * A large kernel on flat inputs is read once for few rows, so memory, not arithmetic, sets its
 * pace. Such a layer is tiled by weights: a backward tile takes a band of the kernel's rows. One
 * round computes the bands' dx, and packs dy. The next computes each band's gradient, and updates
 * the band while that is in cache.
 *
 * Weights that one core has just written are slow to reach another. So in training the forward pass
 * is cut along the kernel's rows too, into parts that are then added up, and each thread meets much
 * the same weights in both directions.
 *
 * In a wide model, a large kernel on many positions has each of its three products cut into tiles
 * of the result. */
#include "nn/layers/dense.h"

#include "base/memory.h"
#include "base/partition.h"
#include "nn/layer.h"
#include "nn/product_tiles.h"

enum {
    KERNEL,
    BIAS
};

/* Of a backward pass that is tiled by weights. */
enum {
    ROUND_INPUTS,
    ROUND_WEIGHTS
};

enum {
    TILED_WEIGHTS_MIN = 32768,
    /* In a wide model, a smaller kernel may have a gradient in each shard of positions. */
    WIDE_WEIGHTS_MIN = 16384,
    PARTS_MAX = 8,
    PART_FEATURES_MIN = 256,
    PART_FEATURES_PER_ROW = 2, /* so that the parts' sums are smaller than the kernel */
    ROWS_PER_TILE = 8,
    TILES_ENOUGH = 32,
    TILE_ROWS_MIN = 32,
    TILE_ROWS_MAX = 128,
    TILE_UNITS = 64,
    BAND_FEATURES_MIN = 16,
    BAND_FEATURES_MAX = 64,
    BAND_FLOATS = 16384,
    BAND_ROWS_MAX = 256, /* of dx in one tile */
};

struct dense {
    size_t units;
    bool use_bias;
    const struct node *like; /* unless NULL, `units` are for each of its features */

    size_t features;
};

static const struct key keys[] = {
    {"units", KEY_SIZE, offsetof(struct dense, units), "the number of outputs", .required = true,
     .min = 1, .max = 1 << 24},
    {"use_bias", KEY_BOOL, offsetof(struct dense, use_bias), "whether a bias is added",
     .fallback = "true"},
    {0},
};

void dense_scale_units(struct node *node, const struct node *like) {
    ((struct dense *)node->state)->like = like;
}

/* A larger batch is worth more tiles, though small ones read their operands more often. */
static size_t wanted_tiles(size_t rows) {
    return size_min(rows / ROWS_PER_TILE, TILES_ENOUGH);
}

static size_t tile_rows(const struct dense *dense, size_t rows, size_t parts) {
    size_t height = TILE_ROWS_MAX, columns = parts * size_div_up(dense->units, TILE_UNITS);
    while (height > TILE_ROWS_MIN && columns * size_div_up(rows, height) < wanted_tiles(rows))
        height /= 2;
    return height;
}

static size_t band_features(const struct dense *dense, size_t rows) {
    size_t band = BAND_FEATURES_MAX / (BAND_FEATURES_MAX * dense->units > BAND_FLOATS ? 2 : 1);
    while (band > BAND_FEATURES_MIN && size_div_up(dense->features, band) < wanted_tiles(rows))
        band /= 2;
    return band;
}

/* Into how many parts the forward pass of a batch of `rows` is cut along the kernel's rows. */
static size_t count_parts(const struct dense *dense, size_t rows) {
    size_t least = size_max(PART_FEATURES_MIN, PART_FEATURES_PER_ROW * rows), parts = 1;
    while (parts < PARTS_MAX && dense->features >= 2 * parts * least)
        parts *= 2;
    return parts;
}

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)error;
    struct dense *dense = node->state;
    const struct shape *in = &node->inputs[0]->shape;
    if (dense->like)
        dense->units *= shape_last(&dense->like->shape);
    dense->features = shape_last(in);

    node->shape = *in;
    node->shape.rank = size_max(in->rank, 1);
    node->shape.dims[node->shape.rank - 1] = dense->units;
    node_add_param(node, params, "kernel", (struct shape){2, {dense->features, dense->units}},
                   INIT_LECUN_NORMAL);
    if (dense->use_bias)
        node_add_param(node, params, "bias", (struct shape){1, {dense->units}}, INIT_ZEROS);
    return true;
}

static void tile_by_weights(const struct dense *dense, struct node_schedule *schedule) {
    size_t band = size_min(band_features(dense, 1), dense->features);
    size_t parts = schedule->training ? count_parts(dense, schedule->max_rows) : 1;
    schedule->tilings[parts > 1 ? PASS_FORWARD_PARTS : PASS_FORWARD] =
        (struct tiling){{"by weights"}};
    schedule->tilings[PASS_BACKWARD] = (struct tiling){
        {[ROUND_INPUTS] = "for its inputs", [ROUND_WEIGHTS] = "by weights"},
        size_mul(matmul_packed_floats(dense->units, 1) * sizeof(float), schedule->max_rows),
    };
    schedule->streamed_gradients = 1U << KERNEL;
    schedule->tile_scratch_bytes = size_round_up(band * dense->units * sizeof(float), CACHE_LINE);
    schedule->forward_parts = parts > 1 ? parts : 0;
}

static void tile_products(struct node_schedule *schedule) {
    schedule->tilings[PASS_FORWARD] = schedule->tilings[PASS_BACKWARD] =
        (struct tiling){{"in tiles"}, .takes_runs = 1};
    schedule->scratch_bytes = MATMUL_LARGE_SCRATCH_FLOATS * sizeof(float);
    schedule->whole_gradients = 1U << KERNEL;
}

static bool tiles_products(const struct call *call) {
    return call->schedule->whole_gradients;
}

static bool tiles_weights(const struct call *call) {
    return call->schedule->streamed_gradients;
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    const struct dense *dense = node->state;
    const size_t weights = node->params[KERNEL]->size, length = node_length(node);
    schedule->flops = 2.0 * (double)weights * (double)length;
    schedule->scratch_bytes = MATMUL_SCRATCH_FLOATS * sizeof(float);
    schedule->backward_reads = READS_X;
    schedule->fresh_params = 1U << KERNEL;
    schedule->prefetches = true;
    if (length == 1 && weights >= TILED_WEIGHTS_MIN)
        tile_by_weights(dense, schedule);
    else if (length > 1 && schedule->wide && weights >= WIDE_WEIGHTS_MIN)
        tile_products(schedule);
    else if (schedule->wants_dx)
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

static bool trains_kernel(const struct node *node) {
    return node->params[KERNEL]->role == PARAM_TRAINED;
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

static size_t count_pieces(const struct node *node) {
    const struct dense *dense = node->state;
    return trains_kernel(node) ? size_div_up(dense->units, MATMUL_PACK_COLUMNS) : 0;
}

static size_t count_band_tiles(const struct node *node, const struct call *call) {
    const struct dense *dense = node->state;
    const size_t bands = size_div_up(dense->features, band_features(dense, call->rows));
    if (call->round == ROUND_WEIGHTS)
        return trains_kernel(node) ? bands : 0;
    return call->schedule->wants_dx ? bands * size_div_up(call->rows, BAND_ROWS_MAX)
                                    : size_min(count_pieces(node), bands);
}

static size_t tiles(const struct node *node, enum pass pass, const struct call *call) {
    const struct dense *dense = node->state;
    const struct node_schedule *schedule = call->schedule;
    const size_t rows = call->rows;
    if (tiles_products(call))
        return count_product_tiles(node, pass, call);
    if (pass == PASS_BACKWARD)
        return count_band_tiles(node, call);
    size_t parts = pass == PASS_FORWARD_PARTS ? schedule->forward_parts : 1;
    return parts * size_div_up(dense->units, TILE_UNITS) *
           size_div_up(rows, tile_rows(dense, rows, parts));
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

/* The product for the call's tile, or for all of its rows, into sums[rows, parts, units]. */
static struct matmul forward_product(const struct node *node, const struct call *call, float *sums,
                                     size_t parts) {
    const struct dense *dense = node->state;
    struct slice rows = {0, call->positions}, units = {0, dense->units};
    size_t part = 0;
    if (tiles_weights(call)) {
        size_t height = tile_rows(dense, call->rows, parts),
               row_tiles = size_div_up(call->rows, height);
        size_t unit_tiles = size_div_up(dense->units, TILE_UNITS);
        rows = slice_of(rows, call->tile % row_tiles, row_tiles);
        units.first = call->tile / row_tiles % unit_tiles * TILE_UNITS;
        units.count = size_min(dense->units - units.first, TILE_UNITS);
        part = call->tile / row_tiles / unit_tiles;
    }
    struct slice features = slice_of((struct slice){0, dense->features}, part, parts);
    return (struct matmul){
        .m = rows.count,
        .n = units.count,
        .k = features.count,
        .c = sums + (rows.first * parts + part) * dense->units + units.first,
        .c_stride = parts * dense->units,
        .a = call->x[0] + rows.first * dense->features + features.first,
        .a_stride = dense->features,
        .b = node->params[KERNEL]->value + features.first * dense->units + units.first,
        .b_stride = dense->units,
        .bias = dense->use_bias && part == 0 ? node->params[BIAS]->value + units.first : NULL,
        .relu = call->schedule->fused_relu && parts == 1,
        .prefetches = call->prefetches,
    };
}

static void forward_parts(const struct node *node, const struct call *call) {
    struct matmul product = forward_product(node, call, call->saved, call->schedule->forward_parts);
    call->kernels->matmul(&product, call->scratch);
}

static void add_parts(const struct node *node, const struct call *call) {
    const struct dense *dense = node->state;
    const size_t parts = call->schedule->forward_parts;
    const float *sums = call->saved;
    for (size_t row = 0; row < call->rows; row++, sums += parts * dense->units)
        call->kernels->sum_rows(call->y + row * dense->units, sums, parts, dense->units,
                                dense->units, false);
    if (call->schedule->fused_relu)
        call->kernels->relu_forward(call->y, call->y, call->rows * dense->units);
}

static void forward(const struct node *node, const struct call *call) {
    if (call->saved) {
        add_parts(node, call);
        return;
    }
    struct matmul product = forward_product(node, call, call->y, 1);
    if (tiles_products(call))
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

/* dx for `count` features from `first`. */
static struct matmul dx_product(const struct node *node, const struct call *call, size_t first,
                                size_t count) {
    const struct dense *dense = node->state;
    return (struct matmul){
        .m = call->positions,
        .n = count,
        .k = dense->units,
        .c = call->dx[0] + first,
        .c_stride = dense->features,
        .a = call->dy,
        .a_stride = dense->units,
        .b = node->params[KERNEL]->value + first * dense->units,
        .b_stride = dense->units,
        .transpose_b = true,
        .packed = call->schedule->shared_bytes ? call->shared : NULL,
    };
}

/* The kernel's gradient for `count` features from `first`. */
static struct matmul kernel_product(const struct node *node, const struct call *call,
                                    float *gradient, size_t first, size_t count) {
    const struct dense *dense = node->state;
    return (struct matmul){
        .m = count,
        .n = dense->units,
        .k = call->positions,
        .c = gradient,
        .c_stride = dense->units,
        .a = call->x[0] + first,
        .a_stride = dense->features,
        .transpose_a = true,
        .b = call->dy,
        .b_stride = dense->units,
        .accumulate = !tiles_weights(call) && !call->fresh_gradients,
    };
}

static void backward_shard(const struct node *node, const struct call *call) {
    const struct dense *dense = node->state;
    if (call->dx[0]) {
        struct matmul product = dx_product(node, call, 0, dense->features);
        product.prefetches = call->prefetches;
        call->kernels->matmul(&product, call->scratch);
    }
    if (call->gradients[KERNEL]) {
        struct matmul product =
            kernel_product(node, call, call->gradients[KERNEL], 0, dense->features);
        product.prefetches = call->prefetches;
        call->kernels->matmul(&product, call->scratch);
    }
}

static void backward_tiles(const struct node *node, const struct call *call) {
    const struct dense *dense = node->state;
    float *gradient = call->gradients[KERNEL];
    if (call->dx[0])
        product_tiles_run(call, dx_product(node, call, 0, dense->features), 0);
    if (gradient)
        product_tiles_run(call, kernel_product(node, call, gradient, 0, dense->features),
                          count_dx_tiles(dense, call));
}

/* The features of a band, which are none past the last. */
static struct slice find_band(const struct dense *dense, const struct call *call, size_t index) {
    const size_t band = band_features(dense, call->rows);
    const size_t first = size_min(index * band, dense->features);
    return (struct slice){first, size_min(dense->features - first, band)};
}

static struct prefetch_range band_weights(const struct node *node, struct slice band) {
    const size_t units = ((const struct dense *)node->state)->units;
    return (struct prefetch_range){node->params[KERNEL]->value + band.first * units,
                                   band.count * units};
}

/* Every band's gradient reads all of dy, so the tiles share out the packing of that. */
static void pack_dy(const struct node *node, const struct call *call) {
    const struct dense *dense = node->state;
    const size_t pieces = count_pieces(node), tiles = size_max(count_band_tiles(node, call), 1);
    const size_t first = call->tile * pieces / tiles * MATMUL_PACK_COLUMNS;
    const size_t end =
        size_min((call->tile + 1) * pieces / tiles * MATMUL_PACK_COLUMNS, dense->units);
    if (first >= end)
        return;
    const struct matmul piece = {
        .n = end - first, .k = call->rows, .b = call->dy + first, .b_stride = dense->units};
    call->kernels->matmul_pack((float *)call->workspace + matmul_packed_floats(first, call->rows),
                               &piece);
}

/* It prefetches the next band, which most likely falls to the same thread. */
static void multiply_band_dx(const struct node *node, const struct call *call) {
    const struct dense *dense = node->state;
    const size_t row_tiles = size_div_up(call->rows, BAND_ROWS_MAX);
    const struct slice band = find_band(dense, call, call->tile / row_tiles);
    const struct slice rows =
        slice_of((struct slice){0, call->rows}, call->tile % row_tiles, row_tiles);
    struct prefetch_list prefetches = {
        {band_weights(node, find_band(dense, call, (call->tile + 1) / row_tiles))}, 1};
    struct matmul product = dx_product(node, call, band.first, band.count);
    product.m = rows.count;
    product.a += rows.first * product.a_stride;
    product.c += rows.first * product.c_stride;
    product.prefetches = &prefetches;
    call->kernels->matmul(&product, call->scratch);
}

static void update_band(const struct node *node, const struct call *call) {
    const struct dense *dense = node->state;
    const struct param *kernel = node->params[KERNEL];
    const struct gradient_sink *sink = &call->batch->sink;
    const struct slice band = find_band(dense, call, call->tile);
    const size_t offset = band.first * dense->units, floats = band.count * dense->units;
    /* The gradient comes first. The processor prefetches far past its end, and would otherwise take
     * lines from the next thread's scratch. */
    float *gradient = call->scratch;
    float *scratch = gradient + call->schedule->tile_scratch_bytes / sizeof(float);

    struct prefetch_list prefetches = {{band_weights(node, band)}, 1};
    if (sink->prefetch)
        sink->prefetch(sink->context, kernel, offset, floats, &prefetches);
    struct matmul product = kernel_product(node, call, gradient, band.first, band.count);
    product.packed = call->workspace;
    product.prefetches = &prefetches;
    call->kernels->matmul(&product, scratch);
    sink->take(sink->context, kernel, offset, floats, gradient);
}

static void backward_by_weights(const struct node *node, const struct call *call) {
    if (call->round == ROUND_WEIGHTS) {
        update_band(node, call);
        return;
    }
    if (call->dx[0])
        multiply_band_dx(node, call);
    pack_dy(node, call);
}

static void backward(const struct node *node, const struct call *call) {
    if (tiles_products(call))
        backward_tiles(node, call);
    else if (tiles_weights(call))
        backward_by_weights(node, call);
    else
        backward_shard(node, call);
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
                   [PASS_FORWARD_PARTS] = forward_parts,
                   [PASS_FORWARD] = forward,
                   [PASS_BACKWARD_ROWS] = backward_rows,
                   [PASS_BACKWARD] = backward},
};
