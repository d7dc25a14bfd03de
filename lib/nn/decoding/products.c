/* The decoder's products with weights. Those of a prompt are cut as in a wide model. Those of a few
 * new tokens wait for the memory, so each thread reads a band of the weights that lies in one
 * piece.
 */
#include "nn/decoding/operators.h"
#include "nn/layers/dense_parts.h"
#include "nn/layers/unembedding.h"
#include "nn/product_tiles.h"

enum {
    /* A kernel [features, units] is cut into bands of features, whose products are then added up.
     * Their size fixes the order of the sums, so it follows from the shape alone. */
    BANDS_MAX = 16,
    BAND_ROWS_MIN = 96,
    STEP = 16, /* of rows or of columns, in which any other cut is made */
};

struct product_run {
    const struct decoding_call *call;
    struct matmul product;
    size_t bands, pieces; /* the latter of the result's columns */
};

static void run_tiles(void *context, size_t first, size_t count, size_t thread) {
    const struct product_run *run = context;
    const struct call tiles = {.kernels = run->call->kernels,
                               .tile = first,
                               .tile_count = count,
                               .scratch = decoding_scratch(run->call, thread)};
    product_tiles_run(&tiles, run->product, 0);
}

static struct slice share_of(size_t size, size_t index, size_t count) {
    const struct slice steps = slice_of((struct slice){0, size_div_up(size, STEP)}, index, count);
    const size_t first = size_min(steps.first * STEP, size);
    return (struct slice){first, size_min(steps.count * STEP, size - first)};
}

static size_t count_bands(const struct matmul *product) {
    return product->transpose_b ? 1 : size_min(size_div_up(product->k, BAND_ROWS_MIN), BANDS_MAX);
}

/* Band i leaves its part of the result in workspace[i, m, n]. */
static void run_band(void *context, size_t tile, size_t thread) {
    (void)thread;
    const struct product_run *run = context;
    struct matmul part = run->product;
    const size_t band = tile / run->pieces;
    const struct slice terms = share_of(part.k, band, run->bands);
    const struct slice columns = share_of(part.n, tile % run->pieces, run->pieces);
    part.c = run->call->workspace + band * part.m * part.n + columns.first;
    part.c_stride = part.n;
    part.a += terms.first;
    matmul_skip_b(&part, part.transpose_b ? columns.first * part.b_stride
                                          : terms.first * part.b_stride + columns.first);
    part.n = columns.count;
    part.k = terms.count;
    part.bias = NULL;
    run->call->kernels->matmul_thin(&part);
}

static void add_bands(void *context, size_t row, size_t thread) {
    (void)thread;
    const struct product_run *run = context;
    const struct matmul *product = &run->product;
    const struct kernels *kernels = run->call->kernels;
    float *c = product->c + row * product->c_stride;
    kernels->sum_rows(c, run->call->workspace + row * product->n, run->bands, product->n,
                      product->m * product->n, false);
    if (product->bias)
        kernels->add(c, c, product->bias, product->n);
}

static void multiply_thin(struct matmul product, const struct decoding_call *call) {
    struct product_run run = {call, product, count_bands(&product)};
    const size_t tiles_wanted = product.transpose_b ? 4 * call->threads : call->threads;
    run.pieces = size_div_up(tiles_wanted, run.bands);
    team_run_on(call->team, call->threads, run.bands * run.pieces, run_band, &run);
    team_run_on(call->team, call->threads, product.m, add_bands, &run);
}

static struct decoding_room room_for(struct matmul product) {
    return (struct decoding_room){.workspace_floats = count_bands(&product) * product.n,
                                  .scratch_bytes = MATMUL_LARGE_SCRATCH_FLOATS * sizeof(float)};
}

static struct matmul dense_product(const struct node *node, const struct decoding_call *call) {
    return dense_y_product(node, &(struct call){.schedule = call->schedule,
                                                .positions = call->count,
                                                .x = {call->x[0]},
                                                .y = call->y});
}

static void run_dense(const struct node *node, const struct decoding_call *call) {
    const struct matmul product = dense_product(node, call);
    if (call->is_prompt)
        team_run_in_runs(call->team, call->threads, product_tiles(product.m, product.n), run_tiles,
                         &(struct product_run){call, product});
    else
        multiply_thin(product, call);
}

static struct decoding_room dense_room(const struct node *node, size_t capacity) {
    (void)capacity;
    const struct dense *dense = node->state;
    return room_for((struct matmul){.n = dense->units, .k = dense->features});
}

static void run_unembedding(const struct node *node, const struct decoding_call *call) {
    const struct positions at = {call->count, call->x[0], call->y, shape_last(&node->shape)};
    multiply_thin(unembedding_logits(node, &at), call);
}

static struct decoding_room unembedding_room(const struct node *node, size_t capacity) {
    (void)capacity;
    return room_for((struct matmul){.n = shape_last(&node->shape),
                                    .k = shape_last(&node->inputs[0]->shape),
                                    .transpose_b = node->borrowed_params != 0});
}

const struct decoding_operator decoding_dense = {run_dense, dense_room},
                               decoding_unembedding = {run_unembedding, unembedding_room};
