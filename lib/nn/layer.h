/* A type of layer, as a table of operations. Each file in layers/ defines one, and layer_list.h
 * lists them. layers/rms_norm.c is a short example.
 *
 * The table has two halves. `struct layer_type` says what the operator means: its keys in the spec,
 * its shape and parameters, and its form in ONNX. Its `cpu` says how the CPU computes it. An
 * operation may be NULL unless its comment says that it is required. */
#pragma once

#include "nn/layer_list.h"
#include "nn/schedule.h"
#include "onnx/builder.h"

/* How a layer that does not go by position treats the positions of a sequence. */
enum sequence_use {
    PACKS_ROWS = 1,     /* its x and y may be packed */
    READS_UNPADDED = 2, /* it reads x[0], which may be packed, only where the id is not negative */
    READS_LABELLED = 4, /* the same, where the label is not negative */
    /* What a position of its y depends on, besides that position of x. */
    SEES_EARLIER = 8,
    SEES_LATER = 16,
    SEES_PADDING = 32,
};

struct cpu_operations {
    /* Each position of y depends only on that of the inputs, and the passes count their work in
     * `positions`. They may then be given any run of positions, packed or not. */
    bool by_position;
    /* The bits of `enum sequence_use` that hold for a built node. */
    unsigned (*sequence_use)(const struct node *node);
    /* Says what a built node costs and needs. */
    void (*schedule)(const struct node *node, struct node_schedule *schedule);
    /* Offers the node the work of `next`, its only reader. If it accepts, it brings its schedule up
     * to date, and its passes give the output of `next` from then on. */
    bool (*absorb)(const struct node *node, struct node_schedule *schedule,
                   const struct node *next);
    /* How many tiles the call's round of a tiled pass has, which may be none, and how many chunks
     * the pass has if not one. Their call has no batch and no arrays. `tiles` is required if a pass
     * is tiled. */
    size_t (*tiles)(const struct node *node, enum pass pass, const struct call *call);
    size_t (*chunks)(const struct node *node, enum pass pass, const struct call *call);
    /* Gets the whole batch's sums after one of the `_ROWS` passes, on one thread. Required with
     * `sum_count`. */
    void (*finish_reduction)(const struct node *node, enum pass pass, const struct call *call);

    /* A layer that has no PASS_FORWARD is a view of its first input. */
    pass_function *passes[PASS_COUNT];
};

/* Adds to an ONNX graph what `node` computes in evaluation from its inputs `x`, and returns the
 * result. All of them are float32, in their nodes' shapes. */
typedef const char *onnx_layer_writer(struct onnx_builder *b, const struct node *node,
                                      const char *const *x);

struct assembly;

struct layer_type {
    const char *name;              /* its `type` in the spec */
    const struct key *keys;        /* its settings, which are read into the state; may be NULL */
    size_t state_size;             /* the state starts zeroed */
    size_t min_inputs, max_inputs; /* both 0 for exactly one */
    bool activates;                /* it takes an `activation` key */
    bool is_activation;            /* it can be the value of that key */

    /* These are called while the spec is read, when no shape is known yet. */

    /* Checks the keys against each other, and fills in the defaults that depend on other keys, in
     * the state and in the spec's `object`. */
    bool (*complete)(struct node *node, json_t *object, struct error *error);
    /* Whether its settings call for the field "inputs" as one more input. */
    bool (*reads_ids)(const struct node *node);
    /* Adds a composite's parts to the graph, and returns the last. See composite.h. */
    struct node *(*expand)(const struct assembly *assembly, const struct node *node);

    /* These are called once the data is known, node by node in the graph's order. */

    /* Finds what `build` needs besides its inputs among the graph's `earlier` nodes. */
    bool (*look_back)(struct node *node, struct node *const *earlier, struct error *error);
    /* Checks the inputs' shapes, sets the node's own and adds its parameters. Required. */
    bool (*build)(struct node *node, struct param_list *params, struct error *error);
    /* Frees what `build` allocated, whether or not it ran or succeeded. */
    void (*release)(struct node *node);

    /* These are for a built node. */

    /* How many sums over the whole batch it needs in training, given its parameters' roles. */
    size_t (*sum_count)(const struct node *node);
    /* Whether training may give it other outputs for the same inputs and weights. Required if it
     * draws at random, since its outputs may otherwise be cached; see frozen.h. */
    bool (*varies)(const struct node *node);
    /* Without it, a model that has the layer cannot be exported. */
    onnx_layer_writer *write_onnx;
    struct cpu_operations cpu;
};

/* The layers that a spec can name; NULL past the end. */
const struct layer_type *layer_type_at(size_t index);

/* The `build` of a layer that has no parameters, and whose output has the shape of its input. */
bool layer_build_same_shape(struct node *node, struct param_list *params, struct error *error);

/* The `write_onnx` of a layer whose output in evaluation is its input. */
onnx_layer_writer layer_write_identity;
