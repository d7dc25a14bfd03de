/* y = x kernel + bias over the last axis.
 *
 * A large kernel on flat inputs is read once for few rows, so memory, not arithmetic, sets its
 * pace. Such a layer is wide: a backward tile takes a band of the kernel's rows and computes that
 * band's dx, its gradient and its update while the band is in cache. */
#include "base/memory.h"
#include "nn/layer.h"

enum {
    KERNEL,
    BIAS
};

enum {
    WIDE_WEIGHTS = 32768,
    TILE_ROWS = 128,
    TILE_UNITS = 64,
    BAND_FEATURES = 64,
};

struct dense {
    size_t units;
    bool use_bias;
    const struct node *like; /* unless NULL, `units` are for each of its features */

    size_t features, positions;
    bool relu;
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

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)error;
    struct dense *dense = node->state;
    const struct shape *in = &node->inputs[0]->shape;
    if (dense->like)
        dense->units *= shape_last(&dense->like->shape);
    dense->features = shape_last(in);
    dense->positions = shape_size(in) / dense->features;

    node->shape = *in;
    node->shape.rank = size_max(in->rank, 1);
    node->shape.dims[node->shape.rank - 1] = dense->units;
    const struct param *kernel =
        node_add_param(node, params, "kernel", (struct shape){2, {dense->features, dense->units}},
                       INIT_LECUN_NORMAL);
    if (dense->use_bias)
        node_add_param(node, params, "bias", (struct shape){1, {dense->units}}, INIT_ZEROS);

    node->flops = 2.0 * (double)kernel->size * (double)dense->positions;
    node->backward_reads = READS_X;
    node->wide = dense->positions == 1 && kernel->size >= WIDE_WEIGHTS;
    node->sunk_params = node->wide ? 1U << KERNEL : 0;
    size_t band = node->wide ? size_min(BAND_FEATURES, dense->features) * dense->units : 0;
    node->scratch_bytes = (MATMUL_SCRATCH_FLOATS + band) * sizeof(float);
    return true;
}

static bool absorb(struct node *node, const struct node *next) {
    struct dense *dense = node->state;
    if (next->type != &relu_layer)
        return false;
    dense->relu = true;
    node->backward_rows_reads = READS_Y;
    return true;
}

static size_t tiles(const struct node *node, enum pass pass, size_t rows) {
    const struct dense *dense = node->state;
    if (pass == PASS_BACKWARD)
        return size_div_up(dense->features, BAND_FEATURES);
    return size_div_up(dense->units, TILE_UNITS) * size_div_up(rows, TILE_ROWS);
}

static void forward(const struct node *node, const struct call *call) {
    const struct dense *dense = node->state;
    size_t row = 0, rows = call->rows * dense->positions, unit = 0, units = dense->units;
    if (node->wide) {
        size_t row_tiles = size_div_up(rows, TILE_ROWS);
        row = call->tile % row_tiles * TILE_ROWS;
        rows = size_min(rows - row, TILE_ROWS);
        unit = call->tile / row_tiles * TILE_UNITS;
        units = size_min(units - unit, TILE_UNITS);
    }
    struct matmul product = {
        .m = rows,
        .n = units,
        .k = dense->features,
        .c = call->y + row * dense->units + unit,
        .c_stride = dense->units,
        .a = call->x[0] + row * dense->features,
        .a_stride = dense->features,
        .b = node->params[KERNEL]->value + unit,
        .b_stride = dense->units,
        .bias = dense->use_bias ? node->params[BIAS]->value + unit : NULL,
        .relu = dense->relu,
    };
    call->kernels->matmul(&product, call->scratch);
}

static void backward_rows(const struct node *node, const struct call *call) {
    const struct dense *dense = node->state;
    size_t rows = call->rows * dense->positions;
    if (dense->relu)
        call->kernels->relu_backward(call->dy, call->dy, call->y, rows * dense->units);
    if (call->gradients[BIAS])
        call->kernels->sum_rows(call->gradients[BIAS], call->dy, rows, dense->units, dense->units,
                                true);
}

/* dx and the kernel's gradient for `count` features from `first`. */
static void backward_band(const struct node *node, const struct call *call, size_t first,
                          size_t count, float *gradient) {
    const struct dense *dense = node->state;
    size_t rows = call->rows * dense->positions;
    if (call->dx[0]) {
        struct matmul product = {
            .m = rows,
            .n = count,
            .k = dense->units,
            .c = call->dx[0] + first,
            .c_stride = dense->features,
            .a = call->dy,
            .a_stride = dense->units,
            .b = node->params[KERNEL]->value + first * dense->units,
            .b_stride = dense->units,
            .transpose_b = true,
        };
        call->kernels->matmul(&product, call->scratch);
    }
    if (gradient) {
        struct matmul product = {
            .m = count,
            .n = dense->units,
            .k = rows,
            .c = gradient,
            .c_stride = dense->units,
            .a = call->x[0] + first,
            .a_stride = dense->features,
            .transpose_a = true,
            .b = call->dy,
            .b_stride = dense->units,
            .accumulate = !node->wide,
        };
        call->kernels->matmul(&product, call->scratch);
    }
}

static void backward(const struct node *node, const struct call *call) {
    const struct dense *dense = node->state;
    if (!node->wide) {
        backward_band(node, call, 0, dense->features, call->gradients[KERNEL]);
        return;
    }
    const struct param *kernel = node->params[KERNEL];
    size_t first = call->tile * BAND_FEATURES;
    size_t count = size_min(dense->features - first, BAND_FEATURES);
    float *gradient =
        kernel->role == PARAM_TRAINED ? (float *)call->scratch + MATMUL_SCRATCH_FLOATS : NULL;
    backward_band(node, call, first, count, gradient);
    const struct gradient_sink *sink = &call->batch->sink;
    if (gradient)
        sink->take(sink->context, kernel, first * dense->units, count * dense->units, gradient);
}

const struct layer_type dense_layer = {
    .name = "dense",
    .keys = keys,
    .state_size = sizeof(struct dense),
    .activates = true,
    .build = build,
    .absorb = absorb,
    .tiles = tiles,
    .passes = {[PASS_FORWARD] = forward,
               [PASS_BACKWARD_ROWS] = backward_rows,
               [PASS_BACKWARD] = backward},
};
