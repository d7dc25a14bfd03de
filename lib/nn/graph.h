/* A model as a graph of layers: read from the spec, then shaped by the data. It holds no weights'
 * values and no activations. */
#pragma once

#include "nn/layer.h"
#include "nn/loss.h"

enum {
    LAYERS_MAX = 1024
};

struct graph {
    struct node **nodes; /* each after its inputs */
    size_t node_count;
    struct param_list params;

    struct node *inputs, *labels; /* the batch's fields */
    struct node *output;
    struct node *loss;

    json_t *layers; /* for a dry run: each layer's name, type, shape and parameters */
};

/* Reads the `model` object at `path` and writes its defaults into it. The graph borrows from it. */
struct graph *graph_new(json_t *model, const char *path, const struct extension *extensions,
                        struct error *error);
void graph_free(struct graph *graph);

/* Works out every shape and parameter for a batch of `fields`, inputs then labels, puts the loss on
 * the end, and fuses what can be fused. */
bool graph_build(struct graph *graph, const struct field *fields, const struct loss *loss,
                 struct error *error);

static inline const struct loss *graph_loss(const struct graph *graph) {
    return graph->loss->state;
}

/* Appends a node that reads `input`, which may be NULL. */
struct node *graph_add(struct graph *graph, const struct layer_type *type, const char *name,
                       const char *path, struct node *input);
