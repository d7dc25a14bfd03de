/* Planning a graph for a GPU. Nothing here touches one, so a dry run can do it. */
#include "engine/cuda/plan.h"

#include <stdlib.h>

#include "nn/coverage.h"

static bool is_view(const struct node *node) {
    return !node->type->cpu.passes[PASS_FORWARD] ||
           (node->type == &dropout_layer && !node->type->varies(node));
}

static void absorb_pool(const struct device_plan *plan, struct device_node *owner,
                        const struct node *pool) {
    const struct node *convolution = plan->graph->nodes[owner - plan->nodes];
    owner->fused_pool = pool;
    if (!device_plan_input(plan, convolution, 0)->wants_gradient &&
        operator_suits_direct_convolution(convolution))
        owner->op = &direct_convolution_operator;
}

/* Offers the node's work to the operator that makes its input. */
static bool absorb(const struct device_plan *plan, const struct node *node) {
    const struct device_node *input = device_plan_input(plan, node, 0);
    struct device_node *owner = input->owner;
    if (!(input->op || input->is_absorbed) || graph_count_readers(plan->graph, node->inputs[0]) > 1)
        return false;
    if (node->type == &relu_layer && owner->op->absorbs_relu)
        owner->fuses_relu = true;
    else if (node->type == &max_pool_layer && owner->op->absorbs_max_pool && !owner->fused_pool &&
             node->inputs[0]->shape.rank == 3)
        absorb_pool(plan, owner, node);
    else
        return false;
    return true;
}

static bool choose_operators(const struct device_plan *plan, struct error *error) {
    for (size_t i = 0; i < plan->graph->node_count; i++) {
        const struct node *node = plan->graph->nodes[i];
        struct device_node *own = &plan->nodes[i];
        own->owner = own;
        if (node->field)
            continue;
        own->is_absorbed = absorb(plan, node);
        if (is_view(node) || own->is_absorbed)
            own->owner = device_plan_input(plan, node, 0)->owner;
        else if (!(own->op = operator_find(node, error)))
            return false;
        own->wants_gradient = plan->largest.training && node_is_trained(node);
        for (size_t j = 0; j < node->input_count; j++)
            own->wants_gradient |= device_plan_input(plan, node, j)->wants_gradient;
    }
    return true;
}

/* In mixed precision the outputs that follow the last product stay in float32, for the loss. */
static void trace_readers(const struct device_plan *plan) {
    for (size_t i = plan->graph->node_count; i-- > FIELD_COUNT;) {
        const struct node *node = plan->graph->nodes[i];
        const struct device_node *own = &plan->nodes[i];
        for (size_t j = 0; own->op && j < node->input_count; j++) {
            struct device_node *input = device_plan_input(plan, node, j)->owner;
            const bool as_ids = node->id_inputs >> j & 1;
            input->has_ids |= as_ids;
            input->has_numbers |= !as_ids;
            input->is_operand |= own->op->multiplies && !as_ids;
            input->precedes_product |= own->op->multiplies || own->precedes_product;
        }
    }
}

/* Trimming. If nothing depends on the padding at the end of the sequences, a batch is computed only
 * as far as its longest one. */

static bool keeps_positions(const struct node *node) {
    const unsigned use = coverage_use_of(node);
    return coverage_can_pack(node) && !(use & SEES_PADDING && use & SEES_LATER);
}

static bool can_trim(const struct device_plan *plan) {
    const struct graph *graph = plan->graph;
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        const struct field *field = &graph->fields[i];
        plan->nodes[i].is_trimmed = plan->nodes[i].has_ids && !plan->nodes[i].has_numbers &&
                                    i != FIELD_LABELS && !field->columns &&
                                    field->shape.rank == 1 &&
                                    shape_equal(&field->shape, &graph->inputs->shape);
    }
    for (size_t i = FIELD_COUNT; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        size_t trimmed = 0;
        for (size_t j = 0; j < node->input_count; j++)
            trimmed += device_plan_input(plan, node, j)->is_trimmed;
        if (trimmed == 0)
            continue;
        plan->nodes[i].is_trimmed = keeps_positions(node);
        const bool ignores_padding = coverage_use_of(node) & READS_UNPADDED;
        if (trimmed < node->input_count || !(plan->nodes[i].is_trimmed || ignores_padding))
            return false;
    }
    return plan->nodes[FIELD_INPUTS].is_trimmed;
}

static void plan_trimming(struct device_plan *plan) {
    plan->largest.length = can_trim(plan) ? node_size(plan->graph->inputs) : 0;
    for (size_t i = 0; !plan->largest.length && i < plan->graph->node_count; i++)
        plan->nodes[i].is_trimmed = false;
}

/* Sizes */

static size_t count_positions(const struct device_plan *plan, const struct node *node,
                              struct batch_shape shape) {
    return size_mul(shape.rows,
                    plan->nodes[node->index].is_trimmed ? shape.length : node_length(node));
}

struct operator_call device_plan_call(const struct device_plan *plan, const struct node *node,
                                      struct batch_shape shape) {
    return (struct operator_call){
        .training = shape.training,
        .bfloat16 = plan->bfloat16,
        .fuses_relu = plan->nodes[node->index].fuses_relu,
        .fused_pool = plan->nodes[node->index].fused_pool,
        .rows = shape.rows,
        .positions = count_positions(plan, node, shape),
        .x_positions = count_positions(plan, node->inputs[0], shape),
    };
}

struct operator_room device_plan_room(const struct device_plan *plan, const struct node *node,
                                      struct batch_shape shape) {
    const struct device_operator *op = plan->nodes[node->index].op;
    if (!op || !op->room)
        return (struct operator_room){0};
    const struct operator_call call = device_plan_call(plan, node, shape);
    return op->room(node, &call);
}

static bool check_node(const struct device_plan *plan, const struct node *node, size_t workers,
                       struct error *error) {
    if (workers > 1 && plan->largest.training && node_sum_count(node) > 0) {
        error_set_key(error, node->path.text, "",
                      "the %s layer \"%s\" does not train on several GPUs", node->type->name,
                      node->name);
        return fail_hint(error, "use one worker or a layer_norm, or freeze that layer");
    }
    const size_t count = size_mul(plan->largest.rows, node_size(node));
    if (count < DEVICE_ELEMENTS_MAX &&
        device_plan_room(plan, node, plan->largest).largest < DEVICE_ELEMENTS_MAX)
        return true;
    error_set_key(error, node->path.text, "",
                  "for a batch of %zu, \"%s\" needs an array of more than %d values, which is the "
                  "limit on a GPU",
                  plan->largest.rows, node->name, DEVICE_ELEMENTS_MAX - 1);
    return fail_hint(error, "use a smaller batch, or more trainer.micro_batches");
}

bool device_plan_init(struct device_plan *plan, const struct network *network,
                      struct error *error) {
    const struct graph *graph = network->graph;
    *plan = (struct device_plan){
        .graph = graph,
        .nodes = memory_new(graph->node_count, sizeof *plan->nodes),
        .largest = {network->plan.rows, .training = network->plan.purpose == ENGINE_TRAINS},
        .bfloat16 = network->plan.precision == PRECISION_MIXED_BFLOAT16,
    };
    if (!choose_operators(plan, error))
        return false;
    trace_readers(plan);
    plan_trimming(plan);
    for (size_t i = 0; i < graph->node_count; i++)
        if (!check_node(plan, graph->nodes[i], network->plan.partition.workers, error))
            return false;
    return true;
}

void device_plan_done(struct device_plan *plan) {
    free(plan->nodes);
}

static struct device_array place_array(struct arena_layout *layout, size_t count, bool bfloat16) {
    return (struct device_array){arena_place(layout, count, device_element_bytes(bfloat16)),
                                 bfloat16};
}

static void place_arrays(const struct device_plan *plan, const struct node *node,
                         struct arena_layout *layout) {
    struct device_node *own = &plan->nodes[node->index];
    const size_t count = plan->largest.rows * node_size(own->fused_pool ? own->fused_pool : node);
    if (node->field && plan->bfloat16 && own->is_operand)
        own->y = place_array(layout, count, true);
    if (!own->op || node == plan->graph->loss)
        return;
    own->y = place_array(layout, count, plan->bfloat16 && own->precedes_product);
    if (own->wants_gradient)
        own->dy = place_array(layout, count, plan->bfloat16);
}

/* What a node saves is of no use once it is done if it has no backward pass, so those share it. */
void device_plan_place(struct device_plan *plan, struct arena_layout *layout) {
    const struct graph *graph = plan->graph;
    struct batch_shape evaluation = plan->largest;
    evaluation.training = false;
    size_t scratch_bytes = 0, shared_bytes = 0;
    plan->staged_bytes = plan->host_scratch_bytes = 0;
    for (size_t i = 0; i < graph->node_count; i++) {
        const struct operator_room room = device_plan_room(plan, graph->nodes[i], plan->largest);
        const size_t staged = device_plan_room(plan, graph->nodes[i], evaluation).staged;
        place_arrays(plan, graph->nodes[i], layout);
        if (plan->nodes[i].wants_gradient)
            plan->nodes[i].saved = arena_place(layout, room.saved, 1);
        else
            shared_bytes = size_max(shared_bytes, room.saved);
        scratch_bytes = size_max(scratch_bytes, room.scratch);
        plan->host_scratch_bytes = size_max(plan->host_scratch_bytes, room.host_scratch);
        arena_reserve(&plan->staged_bytes, size_max(room.staged, staged));
    }
    plan->scratch = arena_place(layout, scratch_bytes, 1);
    void *shared = arena_place(layout, shared_bytes, 1);
    for (size_t i = 0; i < graph->node_count; i++)
        if (!plan->nodes[i].wants_gradient)
            plan->nodes[i].saved = shared;
}
