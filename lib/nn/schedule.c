/* Asks each layer for its schedule, and then fuses nodes. Fusion changes no result. */
#include "nn/schedule.h"

#include "base/memory.h"
#include "nn/graph.h"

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
        if (!is_only_reader(graph, next, graph->nodes[i - 1]) ||
            !node->type->cpu.absorb(node, schedule, next))
            return;
        schedule->output_size = node_size(next);
        schedules[i].is_view = true;
    }
}

struct node_schedule *schedule_graph(const struct graph *graph, size_t max_rows) {
    struct node_schedule *schedules = memory_new(graph->node_count, sizeof *schedules);
    for (size_t i = 0; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        schedules[i] = (struct node_schedule){
            .max_rows = max_rows,
            .output_size = node_size(node),
            .is_view = !node->type->cpu.passes[PASS_FORWARD],
        };
        if (node->type->cpu.schedule)
            node->type->cpu.schedule(node, &schedules[i]);
    }
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->type->cpu.absorb)
            fuse(schedules, graph, graph->nodes[i]);
    /* The loss over tokens does the work of the unembedding before it. */
    if (graph->loss->type == &token_loss_layer)
        schedules[graph->output->index].is_view = true;
    return schedules;
}
