/* Cross-entropy over a vocabulary, without ever holding a batch's logits.
 *
 * The positions that count are gathered into tiles. A tile's logits are computed, scored against
 * the labels, turned into their gradients in place and multiplied back, so nothing is computed
 * twice and a position that does not count costs nothing. All of that is the backward pass; the
 * forward pass is the first half of it, for evaluation.
 *
 * In a wide model the threads work together on a chunk of positions, which the packing has already
 * gathered, and take each of those stages as a round. The kernel then has a single gradient. */
#include "nn/layers/token_loss.h"

#include <string.h>

#include "base/abandon.h"
#include "base/memory.h"
#include "metrics/batch_result.h"
#include "nn/layers/sequence.h"
#include "nn/layers/unembedding.h"
#include "nn/product_tiles.h"

enum {
    HIDDEN,
    LABELS
};

enum {
    KERNEL,
    BIAS
};

enum round {
    ROUND_LOGITS,
    ROUND_SOFTMAX,
    ROUND_GRADIENTS,
    ROUND_BIAS,
};

enum {
    /* A tile reads the whole kernel twice and updates its gradient, which takes some positions to
     * pay for, however many logits they have. */
    TILE_LOGITS = 1 << 20,
    TILE_POSITIONS_MIN = 24,
    TILE_POSITIONS_MAX = 96,
    /* A product of fewer rows may take another path through matmul, and a label's rank should not
     * depend on which positions share its tile. */
    PRODUCT_ROWS_MIN = 3,
    /* A larger kernel does not stay in cache, so a call should bring as many rows as it can. */
    CACHED_WEIGHTS = 1 << 17,
    /* A chunk has this many logits, or more to have enough positions, but then no more than twice
     * as many as the kernel has weights. */
    CHUNK_LOGITS = 1 << 22,
    CHUNK_POSITIONS = 384,
    SOFTMAX_TILES = 2 * WIDE_TILES,
    LINE_FLOATS = CACHE_LINE / sizeof(float),
};

struct token_loss {
    struct loss loss;
    const struct node *unembedding;
    size_t width;
    size_t capacity, stride;                   /* of a tile: positions, and floats between logits */
    size_t x_offset, dx_offset, logits_offset; /* in the scratch, after that of matmul */
    size_t scratch_bytes;
};

struct tile {
    struct positions at;
    size_t positions[TILE_POSITIONS_MAX]; /* among the call's of x */
};

bool token_loss_suits(const struct loss *loss, const struct node *output,
                      const struct field *fields) {
    if (output->type != &unembedding_layer || !loss_is_softmax(loss) || output->shape.rank < 2)
        return false;
    size_t labels = shape_size(&fields[FIELD_LABELS].shape);
    return labels * shape_last(&output->shape) == node_size(output) &&
           (labels > 1 || fields[FIELD_INPUTS].ids);
}

/* The data has been checked, so only NO_ID fails this. */
static bool token_counts(int32_t label, const struct loss *loss) {
    return label >= 0 && (size_t)label < loss->vocabulary;
}

size_t token_loss_count(const struct loss *loss, const int32_t *labels, size_t rows) {
    size_t count = 0;
    for (size_t i = 0; i < rows * loss->labels; i++)
        count += token_counts(labels[i], loss);
    return count;
}

static void plan_tiles(struct token_loss *self) {
    size_t vocabulary = self->loss.vocabulary;
    self->capacity =
        size_min(size_max(TILE_LOGITS / vocabulary, TILE_POSITIONS_MIN), TILE_POSITIONS_MAX);
    /* An odd number of lines, so that a column of logits spreads over the cache's sets. */
    self->stride = (size_div_up(vocabulary, LINE_FLOATS) | 1) * LINE_FLOATS;
    size_t column_bytes = self->capacity * sizeof(float);
    self->x_offset = arena_reserve(&self->scratch_bytes, self->width * column_bytes);
    self->dx_offset = arena_reserve(&self->scratch_bytes, self->width * column_bytes);
    self->logits_offset = arena_reserve(&self->scratch_bytes, self->stride * column_bytes);
}

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)params;
    struct token_loss *self = node->state;
    struct node *unembedding = node->inputs[HIDDEN];
    struct loss *loss = &self->loss;
    loss->outputs = node_size(unembedding);
    loss->labels = node_size(node->inputs[LABELS]);
    loss->vocabulary = shape_last(&unembedding->shape);
    loss->gain = 1;
    size_t ids = node->inputs[LABELS]->field->ids;
    if (loss->vocabulary < ids)
        return fail_key(error, unembedding->path.text, "",
                        "gives logits for %zu ids, but the labels have %zu", loss->vocabulary, ids);

    self->unembedding = unembedding;
    self->width = shape_last(&unembedding->inputs[0]->shape);
    node->inputs[HIDDEN] = unembedding->inputs[0];
    for (size_t i = 0; i < unembedding->param_count; i++)
        node_borrow_param(node, unembedding, i);
    node->id_inputs = 1 << LABELS;

    node->shape = (struct shape){2, {loss->labels, sizeof(struct token_result) / sizeof(float)}};
    plan_tiles(self);
    return true;
}

static unsigned sequence_use(const struct node *node) {
    (void)node;
    return READS_LABELLED;
}

static size_t chunk_capacity(const struct token_loss *self) {
    return size_max(CHUNK_LOGITS / self->stride, size_min(CHUNK_POSITIONS, 2 * self->width));
}

static void schedule_rounds(const struct token_loss *self, struct node_schedule *schedule) {
    const size_t positions = size_min(chunk_capacity(self), schedule->max_positions);
    const size_t bytes = size_mul(positions, self->stride * sizeof(float));
    const unsigned products = 1U << ROUND_LOGITS | 1U << ROUND_GRADIENTS;
    schedule->tilings[PASS_FORWARD] = (struct tiling){{"logits", "softmax"}, bytes, products};
    schedule->tilings[PASS_BACKWARD] =
        (struct tiling){{"logits", "softmax", "gradients", "bias"}, bytes, products};
    schedule->whole_gradients = 1U << KERNEL | 1U << BIAS;
    schedule->scratch_bytes = MATMUL_LARGE_SCRATCH_FLOATS * sizeof(float);
}

/* Prediction has no labels and no packing, and only the tiles leave out such positions. */
static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    const struct token_loss *self = node->state;
    schedule->flops = 20.0 * (double)self->loss.outputs;
    schedule->scratch_bytes =
        param_matmul_scratch_bytes(node->params[KERNEL]) + self->scratch_bytes;
    schedule->backward_reads = READS_X | READS_Y;
    schedule->backward_gives_y = true;
    if (schedule->wide && (schedule->training || schedule->x_coverage == COVERS_LABELLED))
        schedule_rounds(self, schedule);
    else
        schedule->own_phase = node->params[KERNEL]->size > CACHED_WEIGHTS;
}

static size_t count_positions(const struct call *call) {
    return packing_count(&call->x_packing, call->first_row, call->rows);
}

static float *scratch_at(const struct token_loss *self, const struct call *call, size_t offset) {
    const size_t first = param_matmul_scratch_bytes(self->unembedding->params[KERNEL]);
    return (float *)((char *)call->scratch + first + offset);
}

/* Takes up to `most` positions that count, from `position` on. Returns where the next tile starts.
 */
static size_t gather(struct tile *tile, const struct token_loss *self, const struct call *call,
                     size_t position, size_t most) {
    const size_t end = count_positions(call), row_bytes = self->width * sizeof(float);
    float *x = scratch_at(self, call, self->x_offset);
    size_t count = 0;
    for (; position < end && count < most; position++) {
        if (!token_counts(sequence_id(call, position), &self->loss))
            continue;
        memcpy(x + count * self->width, call->x[HIDDEN] + position * self->width, row_bytes);
        tile->positions[count++] = position;
    }
    if (count < PRODUCT_ROWS_MIN)
        memset(x + count * self->width, 0, (PRODUCT_ROWS_MIN - count) * row_bytes);
    tile->at =
        (struct positions){count, x, scratch_at(self, call, self->logits_offset), self->stride};
    return position;
}

/* A logit that is NaN ranks above the label, and so do all others if the label's is. */
static struct token_result rank_label(const float *logits, size_t label, size_t row,
                                      const struct loss *loss, const struct call *call) {
    const float own = logits[label];
    struct rank_counts all = call->kernels->compare(logits, loss->vocabulary, own);
    size_t tied = size_max(all.equal, 1), above = loss->vocabulary - all.less - tied;

    const struct feed *feed = &call->batch->feed;
    const uint32_t *ids = NULL;
    size_t count = !call->training && feed->excluded ? feed->excluded(feed->context, row, &ids) : 0;
    for (size_t i = 0; i < count && ids[i] < loss->vocabulary; i++) {
        if (ids[i] == label || (i > 0 && ids[i] == ids[i - 1]))
            continue;
        tied -= logits[ids[i]] == own;
        above -= !(logits[ids[i]] <= own);
    }
    return (struct token_result){.above = (uint32_t)above, .tied = (uint32_t)tied};
}

/* Writes the result of a position that counts. For the backward pass, it replaces the position's
 * logits by their gradients. */
static void score(float *logits, const struct loss *loss, const struct call *call, size_t position,
                  bool backward) {
    const float smoothing = call->training ? (float)loss->label_smoothing : 0;
    const size_t place = sequence_place(call, position);
    const size_t label = (size_t)call_ids(call, LABELS)[place];
    struct token_result result =
        rank_label(logits, label, call->first_row + place / loss->labels, loss, call);
    struct class_loss value =
        loss_of_class(logits, logits, loss->vocabulary, label, smoothing, call->kernels);
    result.loss = value.smoothed;
    result.nll = value.plain;
    memcpy((struct token_result *)call->y + place, &result, sizeof result);
    if (!backward)
        return;
    const float weight = call->batch->loss_weight / call->batch->labels_per_row;
    call->kernels->scale_rows(logits, logits, &weight, 1, loss->vocabulary);
}

/* By rows */

static void evaluate_tile(const struct tile *tile, const struct token_loss *self,
                          const struct call *call, bool backward) {
    struct matmul product = unembedding_logits(self->unembedding, &tile->at);
    product.m = size_max(product.m, PRODUCT_ROWS_MIN);
    call->kernels->matmul(&product, call->scratch);
    for (size_t i = 0; i < tile->at.count; i++)
        score(tile->at.logits + i * tile->at.stride, &self->loss, call, tile->positions[i],
              backward);
}

static void differentiate(const struct tile *tile, const struct token_loss *self,
                          const struct call *call) {
    float *dx = call->dx[HIDDEN] ? scratch_at(self, call, self->dx_offset) : NULL;
    unembedding_differentiate(self->unembedding, dx, &tile->at, call);
    for (size_t i = 0; dx && i < tile->at.count; i++)
        memcpy(call->dx[HIDDEN] + tile->positions[i] * self->width, dx + i * self->width,
               self->width * sizeof *dx);
}

static void run_tiles(const struct node *node, const struct call *call, bool backward) {
    const struct token_loss *self = node->state;
    size_t left = token_loss_count(&self->loss, call_ids(call, LABELS), call->rows), position = 0;
    memset(call->y, 0, call->rows * node_size(node) * sizeof(float));
    if (backward && call->dx[HIDDEN])
        memset(call->dx[HIDDEN], 0, count_positions(call) * self->width * sizeof(float));
    for (size_t tiles = size_div_up(left, self->capacity); tiles > 0 && !abandon_is_due();
         tiles--) {
        struct tile tile;
        position = gather(&tile, self, call, position, size_div_up(left, tiles));
        left -= tile.at.count;
        evaluate_tile(&tile, self, call, backward);
        if (backward)
            differentiate(&tile, self, call);
    }
}

/* In rounds */

/* A batch without labels still has results and gradients, which one chunk clears. */
static size_t chunks(const struct node *node, enum pass pass, const struct call *call) {
    (void)pass;
    return size_max(size_div_up(count_positions(call), chunk_capacity(node->state)), 1);
}

static struct slice chunk_of(const struct node *node, const struct call *call) {
    return slice_of((struct slice){0, count_positions(call)}, call->chunk,
                    chunks(node, PASS_FORWARD, call));
}

static bool is_trained(const struct node *node, size_t param) {
    return param < node->param_count && node->params[param]->role == PARAM_TRAINED;
}

/* The two products share a round, and those for dx are its first tiles. */
static size_t count_dx_tiles(const struct token_loss *self, const struct call *call,
                             size_t positions) {
    return call->schedule->wants_dx ? product_tiles(positions, self->width) : 0;
}

static size_t tiles(const struct node *node, enum pass pass, const struct call *call) {
    (void)pass;
    const struct token_loss *self = node->state;
    const size_t positions = chunk_of(node, call).count, *dims = node->params[KERNEL]->shape.dims;
    switch (call->round) {
    case ROUND_LOGITS:
        return size_max(product_tiles(positions, self->loss.vocabulary), 1);
    case ROUND_SOFTMAX:
        return size_min(positions, SOFTMAX_TILES);
    case ROUND_GRADIENTS:
        return count_dx_tiles(self, call, positions) +
               (is_trained(node, KERNEL) ? product_tiles(dims[0], dims[1]) : 0);
    default:
        return is_trained(node, BIAS) ? WIDE_TILES : 0;
    }
}

static void project_tiles(const struct node *node, const struct positions *at,
                          const struct call *call) {
    const struct token_loss *self = node->state;
    if (call->chunk == 0 && call->tile == 0)
        memset(call->y, 0, call->rows * node_size(node) * sizeof(float));
    product_tiles_run(call, unembedding_logits(self->unembedding, at), 0);
}

static void score_tile(const struct node *node, const struct positions *at, const struct call *call,
                       bool backward) {
    const struct loss *loss = node->state;
    const size_t first = chunk_of(node, call).first;
    const struct slice own =
        slice_of((struct slice){0, at->count}, call->tile, size_min(at->count, SOFTMAX_TILES));
    for (size_t i = own.first; i < own.first + own.count; i++) {
        float *logits = at->logits + i * at->stride;
        if (token_counts(sequence_id(call, first + i), loss))
            score(logits, loss, call, first + i, backward);
        else
            memset(logits, 0, loss->vocabulary * sizeof *logits);
    }
}

static void gradient_tiles(const struct node *node, const struct positions *at,
                           const struct call *call) {
    const struct token_loss *self = node->state;
    const struct slice ids = {0, self->loss.vocabulary};
    if (call->dx[HIDDEN]) {
        float *dx = call->dx[HIDDEN] + chunk_of(node, call).first * self->width;
        product_tiles_run(call, unembedding_dx(self->unembedding, dx, at, ids), 0);
    }
    if (call->gradients[KERNEL]) {
        struct matmul product =
            unembedding_dkernel(self->unembedding, call->gradients[KERNEL], at, ids);
        product.accumulate = !(call->fresh_gradients >> KERNEL & 1);
        product_tiles_run(call, product, count_dx_tiles(self, call, at->count));
    }
}

static void bias_tile(const struct loss *loss, const struct positions *at,
                      const struct call *call) {
    const struct slice ids = slice_of((struct slice){0, loss->vocabulary}, call->tile, WIDE_TILES);
    float *gradient = call->gradients[BIAS] + ids.first;
    if (call->fresh_gradients >> BIAS & 1)
        memset(gradient, 0, ids.count * sizeof *gradient);
    call->kernels->sum_rows(gradient, at->logits + ids.first, at->count, ids.count, at->stride,
                            true);
}

static void run_round(const struct node *node, const struct call *call, bool backward) {
    const struct token_loss *self = node->state;
    const struct slice chunk = chunk_of(node, call);
    const struct positions at = {chunk.count, call->x[HIDDEN] + chunk.first * self->width,
                                 call->workspace, self->stride};
    if (call->round == ROUND_LOGITS)
        project_tiles(node, &at, call);
    else if (call->round == ROUND_SOFTMAX)
        score_tile(node, &at, call, backward);
    else if (call->round == ROUND_GRADIENTS)
        gradient_tiles(node, &at, call);
    else
        bias_tile(&self->loss, &at, call);
}

static void forward(const struct node *node, const struct call *call) {
    (schedule_is_tiled(call->schedule, PASS_FORWARD) ? run_round : run_tiles)(node, call, false);
}

static void backward(const struct node *node, const struct call *call) {
    (schedule_is_tiled(call->schedule, PASS_BACKWARD) ? run_round : run_tiles)(node, call, true);
}

const struct layer_type token_loss_layer = {
    .name = "loss",
    .state_size = sizeof(struct token_loss),
    .build = build,
    .cpu.sequence_use = sequence_use,
    .cpu.schedule = schedule_node,
    .cpu.tiles = tiles,
    .cpu.chunks = chunks,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
