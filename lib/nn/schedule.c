/* Asks each layer for its schedule, and then fuses nodes. Fusion changes no result. */
#include "nn/schedule.h"

#include <stdlib.h>

#include "base/memory.h"
#include "nn/coverage.h"

enum {
    /* Weights that every position uses. With more, a shard's weights and gradients leave the cache
     * between its rows, and the copies take much memory. */
    SHARDED_WEIGHTS_MAX = 5 << 19,
    /* So many rows keep enough threads busy, and on few threads they are faster than tiles. */
    SHARDED_ROWS_MIN = 16,
};

/* The forward pass of a row that is worth cutting into tiles, where there are too few rows. Work
 * that is faster by rows counts against that. */
static const double wide_row_flops = 5e8;

bool schedule_absorb_relu(struct node_schedule *schedule, const struct node *next) {
    if (next->type != &relu_layer)
        return false;
    schedule->fused_relu = true;
    return true;
}

static bool is_only_reader(const struct graph *graph, const struct node *reader,
                           const struct node *node) {
    return reader->input_count == 1 && reader->inputs[0] == node &&
           graph_count_readers(graph, node) == 1;
}

/* Offers `node` the nodes after it, one by one, for as long as it takes them. */
static void fuse(struct node_schedule *schedules, const struct graph *graph,
                 const struct node *node) {
    struct node_schedule *schedule = &schedules[node->index];
    for (size_t i = node->index + 1; i < graph->node_count; i++) {
        const struct node *next = graph->nodes[i];
        if (!duty_runs(schedules[i].duty) || !is_only_reader(graph, next, graph->nodes[i - 1]) ||
            !node->type->cpu.absorb(node, schedule, next))
            return;
        schedule->output_size = node_size(next);
        schedules[i].is_view = true;
    }
}

static void schedule_node(struct node_schedule *schedules, const struct node *node,
                          const struct schedule_options *options, size_t packed_length) {
    struct node_schedule *schedule = &schedules[node->index];
    if (options->duties)
        schedule->duty = options->duties[node->index];
    if (schedule->duty.kind == DUTY_NONE)
        return;
    schedule->training = options->training;
    schedule->wide = options->wide;
    for (size_t i = 0; options->training && i < node->input_count; i++)
        schedule->wants_dx |=
            schedules[node->inputs[i]->index].wants_dx || node_is_trained(node->inputs[i]);
    schedule->output_size = node_size(node);
    schedule->max_rows = options->rows;
    schedule->max_positions = schedule->x_coverage == COVERS_ALL
                                  ? size_mul(options->rows, node_length(node))
                                  : size_mul(options->packed_rows, packed_length);
    if (schedule->duty.kind == DUTY_LOAD)
        return;
    schedule->is_view = !node->type->cpu.passes[PASS_FORWARD];
    if (node->type->cpu.schedule)
        node->type->cpu.schedule(node, schedule);
}

struct node_schedule *schedule_graph(const struct graph *graph,
                                     const struct schedule_options *options,
                                     struct coverage_rule *rule) {
    struct node_schedule *schedules = memory_new(graph->node_count, sizeof *schedules);
    *rule = coverage_assign(schedules, graph, options->all_outputs);
    for (size_t i = 0; i < graph->node_count; i++)
        schedule_node(schedules, graph->nodes[i], options, rule->length);
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->type->cpu.absorb && duty_runs(schedules[i].duty))
            fuse(schedules, graph, graph->nodes[i]);
    /* The loss over tokens does the work of the unembedding before it. */
    if (graph->loss->type == &token_loss_layer)
        schedules[graph->output->index].is_view = true;
    return schedules;
}

/* A tied table has one gradient in a wide schedule, to which only tiled passes can add. An
 * unembedding has none unless the loss takes it over. */
bool schedule_can_be_wide(const struct graph *graph) {
    for (size_t i = 0; i < graph->loss->index; i++) {
        const struct node *node = graph->nodes[i];
        if (node->borrowed_params && !(node == graph->output && graph_loss(graph)->vocabulary))
            return false;
    }
    return true;
}

size_t schedule_multiplied_weights(const struct node *node) {
    bool looks_up = node->id_inputs || node->type == &position_embedding_layer;
    return node->param_count && !looks_up ? node->params[0]->size : 0;
}

static size_t position_weights(const struct node *node) {
    return node_length(node) > 1 ? schedule_multiplied_weights(node) : 0;
}

bool schedule_is_large(const struct graph *graph) {
    size_t weights = 0;
    for (size_t i = 0; i < graph->node_count; i++)
        weights = size_add(weights, position_weights(graph->nodes[i]));
    return weights > SHARDED_WEIGHTS_MAX && schedule_can_be_wide(graph);
}

bool schedule_suits_wide(const struct graph *graph, const struct duty *duties, size_t rows) {
    struct coverage_rule rule;
    const struct schedule_options options = {.rows = rows, .packed_rows = rows, .duties = duties};
    struct node_schedule *schedules = schedule_graph(graph, &options, &rule);
    size_t weights = 0;
    double flops = 0;
    for (size_t i = 0; i < graph->node_count; i++) {
        if (duty_runs(schedules[i].duty))
            weights = size_add(weights, position_weights(graph->nodes[i]));
        if (!schedule_is_tiled(&schedules[i], PASS_FORWARD))
            flops += schedules[i].prefers_rows ? -schedules[i].flops : schedules[i].flops;
    }
    free(schedules);
    return weights > SHARDED_WEIGHTS_MAX || (rows < SHARDED_ROWS_MIN && flops >= wide_row_flops);
}
