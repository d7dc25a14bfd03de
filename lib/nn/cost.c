/* Counting a program's work. A schedule tells the flops of a padded row's forward pass; this leaves
 * out the positions that packing skips, and adds the backward pass. Layers that multiply no
 * matrices wait for memory, so they count by the bytes that they move. */
#include "nn/cost.h"

#include "nn/coverage.h"

/* Attention's backward pass computes the scores again, so it has five products for the two of the
 * forward pass. */
static const double attention_backward_share = 2.5;

/* Winograd's method saves most of the multiplications of a 3x3 window, and spends some of that on
 * its transforms. */
static const double winograd_share = 0.65;

/* The part of a padded row that a value holds, on average. */
static double covered_share(const struct program *program, const struct graph *graph,
                            enum coverage coverage) {
    double length = graph->fields[FIELD_INPUTS].mean_length;
    if (coverage == COVERS_LABELLED && graph->fields[FIELD_LABELS].mean_length > 0)
        length = graph->fields[FIELD_LABELS].mean_length;
    if (coverage == COVERS_ALL || length == 0 || program->coverage_rule.length == 0)
        return 1;
    return length / (double)program->coverage_rule.length;
}

static bool attends(const struct node *node) {
    return coverage_use_of(node) & SEES_EARLIER;
}

static double product_flops(const struct node *node, const struct node_schedule *schedule,
                            double share) {
    if (!duty_runs(schedule->duty))
        return 0;
    if (attends(node))
        return schedule->flops * share * share *
               (1 + schedule->wants_dx * attention_backward_share);
    if (node->param_count == 0 || node->params[0]->shape.rank < 2 || node->id_inputs)
        return 0;
    const struct shape *kernel = &node->params[0]->shape;
    if (kernel->rank == 4 && kernel->dims[0] == 3 && kernel->dims[1] == 3)
        share *= winograd_share;
    const bool trained = schedule->training && node_is_trained(node);
    return schedule->flops * share * (1 + schedule->wants_dx + trained);
}

struct cost cost_of(const struct program *program, const struct graph *graph) {
    struct cost cost = {0};
    for (size_t i = 0; program->schedules && i < graph->node_count; i++) {
        const struct node_schedule *schedule = &program->schedules[i];
        cost.product_flops += product_flops(graph->nodes[i], schedule,
                                            covered_share(program, graph, schedule->x_coverage));
    }
    for (size_t i = 0; i < program->instruction_count; i++) {
        const struct instruction *at = &program->instructions[i];
        if (at->backward && at->run == at->node->type->cpu.passes[PASS_FORWARD]) { /* recomputed */
            const struct node_schedule forward = {.flops = at->schedule->flops};
            cost.product_flops +=
                product_flops(at->node, &forward, covered_share(program, graph, at->x_coverage));
        }
        for (size_t j = 0; j < OPERAND_COUNT; j++) {
            const struct program_buffer *buffer = at->operands[j];
            if (buffer)
                cost.moved_bytes +=
                    (double)buffer->row_bytes * covered_share(program, graph, buffer->coverage);
        }
    }
    return cost;
}
