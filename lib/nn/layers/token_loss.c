/* Cross-entropy over a vocabulary, without ever holding a batch's logits.
 *
 * The positions that count are gathered into tiles. A tile's logits are computed, scored against
 * the labels, turned into their gradients in place and multiplied back, so nothing is computed
 * twice and a position that does not count costs nothing. All of that is the backward pass; the
 * forward pass is the first half of it, for evaluation. */
#include "nn/layers/token_loss.h"

#include <string.h>

#include "base/abandon.h"
#include "base/memory.h"
#include "metrics/batch_result.h"
#include "nn/layers/unembedding.h"

enum {
    HIDDEN,
    LABELS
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
    LINE_FLOATS = CACHE_LINE / sizeof(float),
};

struct token_loss {
    struct loss loss;
    const struct node *unembedding;
    size_t width;
    size_t capacity, stride;                   /* of a tile: positions, and floats between logits */
    size_t x_offset, dx_offset, logits_offset; /* in the scratch */
    size_t scratch_bytes;
};

struct tile {
    struct positions at;
    size_t places[TILE_POSITIONS_MAX]; /* among the call's positions */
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
    self->scratch_bytes = MATMUL_SCRATCH_FLOATS * sizeof(float);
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

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    const struct token_loss *self = node->state;
    schedule->flops = 20.0 * (double)self->loss.outputs;
    schedule->scratch_bytes = self->scratch_bytes;
    schedule->backward_reads = READS_X | READS_Y;
    schedule->backward_gives_y = true;
    schedule->own_phase = node->params[0]->size > CACHED_WEIGHTS;
}

static float *scratch_at(const struct call *call, size_t offset) {
    return (float *)((char *)call->scratch + offset);
}

/* Takes up to `most` positions that count, from `place` on. Returns where the next tile starts. */
static size_t gather(struct tile *tile, const struct token_loss *self, const struct call *call,
                     size_t place, size_t most) {
    const size_t end = call->rows * self->loss.labels, row_bytes = self->width * sizeof(float);
    float *x = scratch_at(call, self->x_offset);
    size_t count = 0;
    for (; place < end && count < most; place++) {
        if (!token_counts(call_ids(call, LABELS)[place], &self->loss))
            continue;
        memcpy(x + count * self->width, call->x[HIDDEN] + place * self->width, row_bytes);
        tile->places[count++] = place;
    }
    if (count < PRODUCT_ROWS_MIN)
        memset(x + count * self->width, 0, (PRODUCT_ROWS_MIN - count) * row_bytes);
    tile->at = (struct positions){count, x, scratch_at(call, self->logits_offset), self->stride};
    return place;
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

/* Writes the tile's results, and replaces each position's logits by their gradients. */
static void evaluate_tile(const struct tile *tile, const struct token_loss *self,
                          const struct call *call) {
    const struct loss *loss = &self->loss;
    const float smoothing = call->training ? (float)loss->label_smoothing : 0;
    struct positions padded = tile->at;
    padded.count = size_max(padded.count, PRODUCT_ROWS_MIN);
    unembedding_project(self->unembedding, &padded, call->kernels, call->scratch);
    for (size_t i = 0; i < tile->at.count; i++) {
        float *logits = tile->at.logits + i * tile->at.stride;
        size_t place = tile->places[i], label = (size_t)call_ids(call, LABELS)[place];
        struct token_result result =
            rank_label(logits, label, call->first_row + place / loss->labels, loss, call);
        struct class_loss value =
            loss_of_class(logits, logits, loss->vocabulary, label, smoothing, call->kernels);
        result.loss = value.smoothed;
        result.nll = value.plain;
        memcpy((struct token_result *)call->y + place, &result, sizeof result);
    }
}

static void differentiate(const struct tile *tile, const struct token_loss *self,
                          const struct call *call) {
    const float weight = call->batch->loss_weight / call->batch->labels_per_row;
    for (size_t i = 0; i < tile->at.count; i++) {
        float *gradient = tile->at.logits + i * tile->at.stride;
        call->kernels->scale_rows(gradient, gradient, &weight, 1, self->loss.vocabulary);
    }
    float *dx = call->dx[HIDDEN] ? scratch_at(call, self->dx_offset) : NULL;
    unembedding_differentiate(self->unembedding, dx, &tile->at, call);
    for (size_t i = 0; dx && i < tile->at.count; i++)
        memcpy(call->dx[HIDDEN] + tile->places[i] * self->width, dx + i * self->width,
               self->width * sizeof *dx);
}

static void run_tiles(const struct node *node, const struct call *call, bool backward) {
    const struct token_loss *self = node->state;
    size_t left = token_loss_count(&self->loss, call_ids(call, LABELS), call->rows), place = 0;
    memset(call->y, 0, call->rows * node_size(node) * sizeof(float));
    for (size_t tiles = size_div_up(left, self->capacity); tiles > 0 && !abandon_is_due();
         tiles--) {
        struct tile tile;
        place = gather(&tile, self, call, place, size_div_up(left, tiles));
        left -= tile.at.count;
        evaluate_tile(&tile, self, call);
        if (backward)
            differentiate(&tile, self, call);
    }
}

static void forward(const struct node *node, const struct call *call) {
    run_tiles(node, call, false);
}

static void backward(const struct node *node, const struct call *call) {
    if (call->dx[HIDDEN])
        memset(call->dx[HIDDEN], 0, call->rows * node_size(node->inputs[HIDDEN]) * sizeof(float));
    run_tiles(node, call, true);
}

const struct layer_type token_loss_layer = {
    .name = "loss",
    .state_size = sizeof(struct token_loss),
    .build = build,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
