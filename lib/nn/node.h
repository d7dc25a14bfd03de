/* A node of a graph: one layer, with its settings, its inputs, the shape of its output and its
 * parameters. This is what the operator means, so it is all that an exporter or another engine
 * needs. schedule.h says how the CPU runs it. A node is only read once its graph is built. */
#pragma once

#include "base/field.h"
#include "base/keys.h"
#include "params/param.h"

enum {
    INPUTS_MAX = 16,
    NODE_PARAMS_MAX = 6
};

struct node {
    const struct layer_type *type;
    void *state; /* the layer's own: its settings, and what its `build` derives from them */
    const char *name;
    struct key_path made_name; /* what `name` points to, if the spec does not spell it out */
    struct key_path path;      /* of the layer in the spec, for errors */
    const json_t *json; /* the layer there, with its defaults; NULL if the spec does not list it */
    const struct field *field; /* NULL unless the node is a field of the batch */
    size_t index;              /* in the graph */
    size_t input_count;
    struct node *inputs[INPUTS_MAX];
    size_t part_count; /* of a composite: how many nodes just before it do its work */

    /* The layer's `build` sets the rest. */
    struct shape shape; /* of one example's output */
    size_t param_count;
    struct param *params[NODE_PARAMS_MAX];
    unsigned borrowed_params; /* a bit for each parameter that belongs to an earlier node */
    unsigned lent_params;     /* a bit for each that a later node borrows */
    unsigned id_inputs;       /* a bit for each input, a field, that it reads as int32 ids */
    size_t vocabulary;        /* unless it is 0, the ids of its first input must be below this */
};

/* Adds a parameter named "<the node's name>/`name`" to the node and to the model's list. */
struct param *node_add_param(struct node *node, struct param_list *params, const char *name,
                             struct shape shape, enum param_init init);

/* Makes parameter number `index` of `owner`, an earlier node, the next parameter of `node` too. */
void node_borrow_param(struct node *node, struct node *owner, size_t index);

/* Fails unless all of the node's inputs have one shape. */
bool node_check_alike(const struct node *node, struct error *error);

/* Whether any of its parameters is trained. They must have their final roles. */
bool node_is_trained(const struct node *node);

/* How many sums over the whole batch the node needs in a training step. Its parameters must have
 * their final roles. */
size_t node_sum_count(const struct node *node);

static inline void node_set_name(struct node *node, struct key_path name) {
    node->made_name = name;
    node->name = node->made_name.text;
}

/* The number of values in one example's output. */
static inline size_t node_size(const struct node *node) {
    return shape_size(&node->shape);
}

/* The number of positions in it, each of which is a vector along the last axis. */
static inline size_t node_length(const struct node *node) {
    return node_size(node) ? node_size(node) / shape_last(&node->shape) : 0;
}
