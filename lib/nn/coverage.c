/* A node covers what its readers need, so the graph is walked from its loss to its inputs. A loss
 * over tokens needs only the labelled positions, and so do the layers before it, back to the last
 * attention. That one and all before it also need the positions that those can see. */
#include "nn/coverage.h"

#include <string.h>

#include "base/memory.h"

unsigned coverage_use_of(const struct node *node) {
    return node->type->cpu.sequence_use ? node->type->cpu.sequence_use(node) : 0;
}

bool coverage_can_pack(const struct node *node) {
    const struct cpu_operations *cpu = &node->type->cpu;
    if (!cpu->passes[PASS_FORWARD])
        return shape_equal(&node->shape, &node->inputs[0]->shape);
    return cpu->by_position ? node_sum_count(node) == 0 : coverage_use_of(node) & PACKS_ROWS;
}

static enum coverage wider(enum coverage a, enum coverage b) {
    return a < b ? a : b;
}

/* The node's `coverage` is that which its readers need. */
static void cover_node(struct node_schedule *schedule, const struct node *node, unsigned use) {
    if (!coverage_can_pack(node))
        schedule->coverage = COVERS_ALL;
    if (use & SEES_EARLIER)
        schedule->coverage = wider(schedule->coverage, COVERS_NEEDED);
    schedule->x_coverage = use & READS_LABELLED   ? COVERS_LABELLED
                           : use & READS_UNPADDED ? COVERS_NEEDED
                                                  : schedule->coverage;
}

static struct coverage_rule find_rule(const struct graph *graph, bool all_outputs) {
    struct coverage_rule rule = {0};
    for (size_t i = 0; i < graph->node_count; i++) {
        unsigned use = coverage_use_of(graph->nodes[i]);
        rule.uses |= use & (all_outputs ? ~(unsigned)READS_LABELLED : ~0U);
        rule.reads_ids |= use & READS_UNPADDED || (use & SEES_EARLIER && !(use & SEES_PADDING));
    }
    size_t length = node_size(rule.uses & READS_LABELLED ? graph->labels : graph->inputs);
    bool ids_match = !rule.reads_ids || node_size(graph->inputs) == length;
    if (rule.uses & (READS_LABELLED | READS_UNPADDED) && ids_match && length > 1)
        rule.length = length;
    return rule;
}

struct coverage_rule coverage_assign(struct node_schedule *schedules, const struct graph *graph,
                                     bool all_outputs) {
    const struct coverage_rule rule = find_rule(graph, all_outputs);
    if (rule.length == 0)
        return rule;
    for (size_t i = 0; i < graph->loss->index; i++)
        schedules[i].coverage = COVERS_LABELLED;
    for (size_t i = graph->node_count; i-- > 0;) {
        const struct node *node = graph->nodes[i];
        cover_node(&schedules[i], node, coverage_use_of(node) & rule.uses);
        if (node == graph->output && graph_loss(graph)->vocabulary)
            continue; /* the loss does its work */
        for (size_t j = 0; j < node->input_count; j++) {
            struct node_schedule *input = &schedules[node->inputs[j]->index];
            input->coverage = wider(input->coverage, schedules[i].x_coverage);
        }
    }
    return rule;
}

void coverage_mark(uint8_t *marks, const struct coverage_rule *rule, const struct feed *feed,
                   size_t row, int32_t *ids) {
    memset(marks, COVERS_ALL, rule->length);
    if (rule->uses & READS_LABELLED) {
        feed_read_ids(feed, FIELD_LABELS, row, 1, ids);
        for (size_t i = 0; i < rule->length; i++)
            marks[i] = ids[i] >= 0 ? COVERS_LABELLED : COVERS_ALL;
    }
    if (rule->reads_ids)
        feed_read_ids(feed, FIELD_INPUTS, row, 1, ids);

    bool seen = rule->uses & SEES_LATER;
    for (size_t i = rule->length; i-- > 0;) {
        const bool filled = rule->reads_ids && ids[i] >= 0;
        const bool needed = (filled && rule->uses & READS_UNPADDED) ||
                            (seen && (filled || rule->uses & SEES_PADDING));
        if (needed && marks[i] == COVERS_ALL)
            marks[i] = COVERS_NEEDED;
        seen |= marks[i] != COVERS_ALL && rule->uses & SEES_EARLIER;
    }
}

void coverage_list(size_t *starts, size_t *places, const uint8_t *marks, size_t rows, size_t length,
                   enum coverage coverage) {
    size_t count = 0;
    for (size_t row = 0; row < rows; row++) {
        starts[row] = count;
        for (size_t place = row * length; place < (row + 1) * length; place++)
            if (marks[place] >= coverage)
                places[count++] = place;
    }
    starts[rows] = count;
}

/* Finds, among the call's positions of x from `at` on, position `position` of its y. */
static size_t find_in_x(const struct call *call, size_t at, size_t position) {
    const size_t first = packing_start(&call->x_packing, call->first_row);
    while (packing_place(&call->x_packing, first + at) < call_place(call, position))
        at++;
    return at;
}

void coverage_gather(const struct node *node, const struct call *call) {
    const size_t width = shape_last(&node->shape);
    for (size_t i = 0, at = 0; i < call->positions; i++) {
        at = find_in_x(call, at, i);
        memcpy(call->y + i * width, call->x[0] + at * width, width * sizeof(float));
    }
}

void coverage_scatter(const struct node *node, const struct call *call) {
    const size_t width = shape_last(&node->shape);
    const size_t x_positions = packing_count(&call->x_packing, call->first_row, call->rows);
    memset(call->dx[0], 0, x_positions * width * sizeof(float));
    for (size_t i = 0, at = 0; i < call->positions; i++) {
        at = find_in_x(call, at, i);
        memcpy(call->dx[0] + at * width, call->dy + i * width, width * sizeof(float));
    }
}
