/* Preparing a batch on the host. The team reads the fields, and the rest is the owner's work. */
#include "engine/cuda/staging.h"

#include <stdlib.h>

#include "nn/layers/token_loss.h"

enum {
    TILE_VALUES = 1 << 16, /* the least that is worth a thread */
    /* A trimmed length is rounded up to a multiple of this, and then to one of about so many in its
     * octave, which bounds the graphs that a run captures. */
    LENGTH_GRAIN = 8,
};

/* Returns the bytes up to the operators' part. */
static size_t lay_out_fields(struct staging *staging, size_t rows) {
    const struct device_plan *plan = staging->plan;
    size_t used = 0;
    arena_reserve(&used, plan->graph->params.count * sizeof(struct device_param_step));
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        const size_t bytes = rows * node_size(plan->graph->nodes[i]) * sizeof(float);
        staging->numbers[i] = arena_reserve(&used, plan->nodes[i].has_numbers ? bytes : 0);
        staging->ids[i] = arena_reserve(&used, plan->nodes[i].has_ids ? bytes : 0);
    }
    return used;
}

void staging_init(struct staging *staging, const struct device_plan *plan) {
    *staging =
        (struct staging){plan, .of_nodes = memory_new(plan->graph->node_count, sizeof(size_t))};
    staging->capacity_bytes = lay_out_fields(staging, plan->largest.rows);
    arena_reserve(&staging->capacity_bytes, plan->staged_bytes);
}

void staging_done(struct staging *staging) {
    free(staging->of_nodes);
}

static size_t tile_rows(const struct staging *staging) {
    size_t values = 1;
    for (size_t i = 0; i < FIELD_COUNT; i++)
        values += node_size(staging->plan->graph->nodes[i]);
    return size_div_up(TILE_VALUES, values);
}

size_t staging_useful_threads(const struct staging *staging) {
    return size_div_up(staging->plan->largest.rows, tile_rows(staging));
}

static int32_t *host_ids(const struct staging *staging, size_t field) {
    return (int32_t *)(staging->host + staging->ids[field]);
}

struct field_reading {
    const struct staging *staging;
    const struct batch *batch;
};

static void read_tile(void *context, size_t tile, size_t thread) {
    (void)thread;
    const struct field_reading *reading = context;
    const struct staging *staging = reading->staging;
    const struct feed *feed = &reading->batch->feed;
    const size_t first = tile * tile_rows(staging);
    const size_t rows = size_min(reading->batch->rows - first, tile_rows(staging));
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        const size_t at = first * node_size(staging->plan->graph->nodes[i]);
        if (staging->plan->nodes[i].has_numbers)
            feed_read_numbers(feed, i, first, rows,
                              (float *)(staging->host + staging->numbers[i]) + at);
        if (staging->plan->nodes[i].has_ids)
            feed_read_ids(feed, i, first, rows, host_ids(staging, i) + at);
    }
}

static size_t trimmed_length(const struct staging *staging, size_t rows) {
    const size_t padded = staging->plan->largest.length;
    size_t longest = 1, grain = LENGTH_GRAIN;
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        for (size_t row = 0; staging->plan->nodes[i].is_trimmed && row < rows; row++) {
            const int32_t *ids = host_ids(staging, i) + row * padded;
            for (size_t end = padded; end > longest; end--)
                longest = ids[end - 1] != NO_ID ? end : longest;
        }
    }
    while (grain * LENGTH_GRAIN < longest)
        grain *= 2;
    return size_min(size_round_up(longest, grain), padded);
}

const int32_t *staging_ids(const struct staging *staging, const unsigned char *memory,
                           const struct node *node) {
    for (size_t i = 0; i < node->input_count; i++)
        if (node->id_inputs >> i & 1)
            return (const int32_t *)(memory + staging->ids[node->inputs[i]->index]);
    return NULL;
}

void staging_fill(struct staging *staging, struct batch_shape *shape, const struct batch *batch,
                  struct team *team) {
    const struct device_plan *plan = staging->plan;
    staging->used_bytes = lay_out_fields(staging, batch->rows);
    team_run(team, size_div_up(batch->rows, tile_rows(staging)), read_tile,
             &(struct field_reading){staging, batch});
    shape->rows = batch->rows;
    shape->length = trimmed_length(staging, batch->rows);

    for (size_t i = FIELD_COUNT; i < plan->graph->node_count; i++) {
        const struct node *node = plan->graph->nodes[i];
        const struct device_operator *op = plan->nodes[i].op;
        if (!op || !op->stage)
            continue;
        struct operator_call call = device_plan_call(plan, node, *shape);
        staging->of_nodes[i] = arena_reserve(&staging->used_bytes, op->room(node, &call).staged);
        call.ids = staging_ids(staging, staging->host, node);
        call.staged = staging->host + staging->of_nodes[i];
        call.scratch = staging->host_scratch;
        op->stage(node, &call, batch);
    }
}

size_t staging_count_tokens(struct staging *staging, const struct batch *batch) {
    lay_out_fields(staging, batch->rows);
    int32_t *labels = host_ids(staging, FIELD_LABELS);
    feed_read_ids(&batch->feed, FIELD_LABELS, 0, batch->rows, labels);
    return token_loss_count(graph_loss(staging->plan->graph), labels, batch->rows);
}
