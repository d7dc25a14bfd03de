/* A model as a graph of layers. It is read from the spec, and then built for the data, which gives
 * it its shapes and parameters. After that it is only read, from any thread. It holds neither the
 * weights' values nor activations: model.h runs it on the CPU. */
#pragma once

#include "metrics/loss.h"
#include "nn/layer.h"
#include "params/tuning.h"

enum {
    LAYERS_MAX = 1024
};

struct graph {
    struct node **nodes; /* each after its inputs */
    size_t node_count;
    struct param_list params;

    struct field fields[FIELD_COUNT]; /* the batch's, which are the first nodes too */
    struct node *inputs, *labels;
    struct node *output;
    struct node *loss;
    /* What the head reads, if that is one vector for an example. It is set by graph_build. */
    const struct node *embedding;

    struct tuning tuning;
    struct node *body;        /* the body's output, or NULL if the model has no head */
    size_t body_nodes;        /* how many come before the head; without one, all or 0 */
    size_t adapter_count;     /* the projections that have one */
    struct error match_error; /* why the adapters' pattern could not be matched, if so */

    json_t *layers; /* for a dry run: each layer's name, type, shape and parameters */
};

/* Reads the `model` object at `path` and writes its defaults into it. The graph borrows from the
 * object. The first `implied` layers are not the user's, so errors count layers from the one
 * after. */
struct graph *graph_new(json_t *model, const char *path, size_t implied,
                        const struct extension *extensions, struct error *error);
void graph_free(struct graph *graph);

/* Works out every shape and parameter for a batch of FIELD_COUNT `fields`, whose columns it
 * borrows, and appends the loss. */
bool graph_build(struct graph *graph, const struct field *fields, const struct loss *loss,
                 struct error *error);

/* How many inputs of later nodes are `node`. */
size_t graph_count_readers(const struct graph *graph, const struct node *node);

/* Of the layers that take a field's values as ids, the one with the smallest `vocabulary`, or NULL.
 * The caller should check the data against it: a layer is safe on other values, but does not report
 * them. */
const struct node *graph_id_reader(const struct graph *graph, size_t field);

/* Adds the layers of a built graph to an ONNX graph, in which the batch's
 * FIELD_COUNT fields are the float32 values `fields`. Returns the value of the last layer's output,
 * or NULL if a layer has no form in ONNX. */
const char *graph_write_onnx(const struct graph *graph, struct onnx_builder *b,
                             const char *const *fields, struct error *error);

static inline const struct loss *graph_loss(const struct graph *graph) {
    return graph->loss->state;
}

/* Appends a node that reads `input`, which may be NULL. */
struct node *graph_add(struct graph *graph, const struct layer_type *type, const char *name,
                       const char *path, struct node *input);

/* While the graph is read: whether the next dense layer, which has this name, gets an adapter. */
bool graph_adapts(struct graph *graph, const char *name);

/* The JSON Schema of a model of layers, and of one layer; see base/schema.h. */
json_t *graph_schema(void);
json_t *graph_layer_schema(void);
