/* A dense layer's large kernel on flat inputs is read once for few rows, so memory, not arithmetic,
 * sets its pace. Such a layer is tiled by weights: a backward tile takes a band of the kernel's
 * rows. One round computes the bands' dx, and packs dy. The next computes each band's gradient, and
 * updates the band while that is in cache.
 *
 * Weights that one core has just written are slow to reach another. So in training the forward pass
 * is cut along the kernel's rows too, into parts that are then added up, and each thread meets much
 * the same weights in both directions. */
#include "base/memory.h"
#include "base/partition.h"
#include "nn/layers/dense_parts.h"

/* Of the backward pass. */
enum {
    ROUND_INPUTS,
    ROUND_WEIGHTS
};

enum {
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

void dense_bands_schedule(const struct node *node, struct node_schedule *schedule) {
    const struct dense *dense = node->state;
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

size_t dense_bands_tiles(const struct node *node, enum pass pass, const struct call *call) {
    const struct dense *dense = node->state;
    if (pass == PASS_BACKWARD)
        return count_band_tiles(node, call);
    size_t parts = pass == PASS_FORWARD_PARTS ? call->schedule->forward_parts : 1;
    return parts * size_div_up(dense->units, TILE_UNITS) *
           size_div_up(call->rows, tile_rows(dense, call->rows, parts));
}

/* Computes the call's tile of sums[rows, parts, units]. */
static void multiply_tile(const struct node *node, const struct call *call, float *sums,
                          size_t parts) {
    const struct dense *dense = node->state;
    const size_t row_tiles = size_div_up(call->rows, tile_rows(dense, call->rows, parts));
    const size_t unit_tiles = size_div_up(dense->units, TILE_UNITS);
    const size_t unit = call->tile / row_tiles % unit_tiles * TILE_UNITS;
    const size_t part = call->tile / row_tiles / unit_tiles;
    const struct slice rows =
        slice_of((struct slice){0, call->rows}, call->tile % row_tiles, row_tiles);
    const struct slice features = slice_of((struct slice){0, dense->features}, part, parts);

    struct matmul product = dense_y_product(node, call);
    product.m = rows.count;
    product.n = size_min(dense->units - unit, TILE_UNITS);
    product.k = features.count;
    product.c = sums + (rows.first * parts + part) * dense->units + unit;
    product.c_stride = parts * dense->units;
    product.a += rows.first * dense->features + features.first;
    product.b += features.first * dense->units + unit;
    product.bias = product.bias && part == 0 ? product.bias + unit : NULL;
    product.relu &= parts == 1;
    call->kernels->matmul(&product, call->scratch);
}

void dense_bands_forward_parts(const struct node *node, const struct call *call) {
    multiply_tile(node, call, call->saved, call->schedule->forward_parts);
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

void dense_bands_forward(const struct node *node, const struct call *call) {
    if (call->schedule->forward_parts)
        add_parts(node, call);
    else
        multiply_tile(node, call, call->y, 1);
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
    struct matmul product = dense_dx_product(node, call, band.first, band.count);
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
    struct matmul product = dense_kernel_product(node, call, gradient, band.first, band.count);
    product.accumulate = false;
    product.packed = call->workspace;
    product.prefetches = &prefetches;
    call->kernels->matmul(&product, scratch);
    sink->take(sink->context, kernel, offset, floats, gradient);
}

void dense_bands_backward(const struct node *node, const struct call *call) {
    if (call->round == ROUND_WEIGHTS) {
        update_band(node, call);
        return;
    }
    if (call->dx[0])
        multiply_band_dx(node, call);
    pack_dy(node, call);
}
