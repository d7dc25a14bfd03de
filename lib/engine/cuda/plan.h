/* How a GPU runs a graph: each node's operator, the type of its output, and where its arrays lie.
 *
 * Every output and every gradient has memory of its own. That costs more than reusing it would, but
 * lets the gradients of the weights be computed beside the main stream at no risk. */
#pragma once

#include "engine/cuda/operator.h"
#include "engine/cuda/weights.h"

/* What a captured graph is good for. */
struct batch_shape {
    size_t rows;
    size_t length; /* to which the sequences are trimmed, or 0 if they cannot be */
    bool training;
    bool accumulates; /* it is not a step's first pass, so it adds to the gradients */
};

struct device_node {
    const struct device_operator *op; /* NULL for a field and for a view */
    struct device_node *owner;        /* of its y and dy: itself, unless it is a view */
    bool is_absorbed;                 /* it is a view because its owner does its work */
    bool fuses_relu;
    const struct node *fused_pool;
    bool is_trimmed;           /* its positions are those of a sequence that is */
    bool wants_gradient;       /* of its output */
    bool is_operand;           /* a product reads its output */
    bool precedes_product;     /* that, or something computed from it */
    bool has_numbers, has_ids; /* how a field is read */

    /* Set by device_plan_place. A field's y is absent unless its numbers must be narrowed. */
    struct device_array y, dy;
    void *saved;
};

struct device_plan {
    const struct graph *graph;
    struct device_node *nodes;
    struct batch_shape largest;
    bool bfloat16;

    /* Set by device_plan_place. */
    void *scratch;
    size_t staged_bytes, host_scratch_bytes; /* of the operators, for the largest batch */
};

/* Borrows a network that has adopted its plan. It fails for what a GPU cannot run, and needs
 * device_plan_done even so. */
bool device_plan_init(struct device_plan *plan, const struct network *network, struct error *error);
void device_plan_done(struct device_plan *plan);

void device_plan_place(struct device_plan *plan, struct arena_layout *layout);

/* Input number `index` of a node. A loss over tokens reads the logits here, unlike on the CPU. */
static inline struct device_node *device_plan_input(const struct device_plan *plan,
                                                    const struct node *node, size_t index) {
    const struct graph *graph = plan->graph;
    return &plan->nodes[(node == graph->loss && index == 0 ? graph->output : node->inputs[index])
                            ->index];
}

/* A call with the sizes of a batch of that shape, and no arrays. */
struct operator_call device_plan_call(const struct device_plan *plan, const struct node *node,
                                      struct batch_shape shape);
/* Zeros for a node that has no operator, or needs no room. */
struct operator_room device_plan_room(const struct device_plan *plan, const struct node *node,
                                      struct batch_shape shape);
