/* What a layer is to the planner and the executor.
 *
 * A layer describes its needs once, in `build`, and is then called on the rows (examples) of a
 * batch, a group at a time, from many threads at once. It never allocates and never sees the team.
 * A layer whose weights outweigh its activations can ask for tiles of its own instead: it is then
 * "weight-tiled", gets the whole batch in every call, and runs between two barriers. A layer that
 * needs sums over the whole batch gathers them in a `_ROWS` pass, which a barrier then follows. */
#pragma once

#include <stdint.h>

#include "base/collective.h"
#include "base/feed.h"
#include "base/keys.h"
#include "kernels/kernels.h"
#include "onnx/builder.h"
#include "params/param.h"

enum {
    INPUTS_MAX = 16,
    NODE_PARAMS_MAX = 4
};

struct batch {
    size_t rows;
    struct feed feed;
    /* For training only. */
    size_t first_row;         /* where it starts in the step's whole batch, for what is drawn */
    float loss_weight;        /* of each row's loss in what is minimised: 1 / rows for their mean */
    const float *row_weights; /* a further factor for each row, or NULL */
    /* With labels that are tokens: how many count in a row on average, among the rows that share
     * the mean. Left at 0, it is worked out from this batch. */
    float labels_per_row;
    uint64_t random; /* the step's stream */
    struct gradient_sink sink;
    /* Unless NULL, these rows are one worker's of `shared_rows`, and sums are over them all. */
    struct collective *collective;
    size_t shared_rows;
    struct profile *profile; /* NULL unless the step is timed */
};

enum pass {
    PASS_PREPARE,       /* once a training step, before all else */
    PASS_FORWARD_ROWS,  /* only for a node with sums: gathers them from x */
    PASS_FORWARD_PARTS, /* only in training, with `parts_bytes`: weight-tiled, from x to its memo */
    PASS_FORWARD,       /* y from x */
    PASS_BACKWARD_ROWS, /* by rows even in a weight-tiled node: what PASS_BACKWARD needs first */
    PASS_BACKWARD,      /* dx and the parameters' gradients from dy */
    PASS_COUNT,
};

/* What a backward pass reads besides dy and its memo. The rest may be overwritten by then. */
enum {
    READS_X = 1,
    READS_Y = 2
};

/* One call of a pass. Arrays start at `first_row`, and are NULL where they are not wanted. */
struct call {
    const struct kernels *kernels;
    const struct batch *batch;
    bool training;
    size_t first_row, rows;
    size_t tile; /* in a weight-tiled pass */

    const float *x[INPUTS_MAX];
    float *y;
    float *dy;                         /* PASS_BACKWARD_ROWS may change it, and so may */
    float *dx[INPUTS_MAX];             /* PASS_BACKWARD unless it is weight-tiled; overwritten */
    float *gradients[NODE_PARAMS_MAX]; /* accumulated */
    double *sums;                      /* accumulated */
    unsigned fresh_gradients; /* of the node's `fresh_params`, those that are to be overwritten */

    struct prefetch_list *prefetches; /* what the phase reads or writes next; may be NULL */

    void *saved;   /* `saved_bytes` a row, from the forward pass to the backward ones */
    void *shared;  /* `shared_bytes`, written in PASS_PREPARE or by `settle` */
    void *scratch; /* `scratch_bytes` of this worker's own, on a cache line */
};

/* One of the node's `id_inputs`. */
static inline const int32_t *call_ids(const struct call *call, size_t input) {
    return (const int32_t *)call->x[input];
}

/* A layer in a graph. */
struct node {
    const struct layer_type *type;
    void *state; /* the layer's own: its settings, and what `build` derives from them */
    const char *name;
    struct key_path made_name; /* what `name` points to, if the spec does not spell it out */
    struct key_path path;      /* in the spec */
    const json_t *json; /* the layer there, with its defaults; NULL if the spec does not list it */
    const struct field *field; /* in a field of the batch, once the graph is shaped */
    size_t index;
    size_t input_count;
    struct node *inputs[INPUTS_MAX];
    size_t part_count; /* of a composite: the nodes just before it that do its work */

    /* Set by `build`. Sizes are for one row. */
    struct shape shape;
    size_t param_count;
    struct param *params[NODE_PARAMS_MAX];
    double flops; /* of the forward pass, roughly */
    size_t saved_bytes, shared_bytes, scratch_bytes;
    size_t parts_bytes; /* unless 0, training's PASS_FORWARD goes by rows, and gets these as its
                           memo */
    /* More scratch in a weight-tiled backward pass: once, and for each row of the whole batch. */
    size_t tile_scratch_bytes, scratch_row_bytes;
    size_t vocabulary;  /* unless 0, its input must hold whole numbers from 0 to below this */
    unsigned id_inputs; /* a bit for each input, a field, that it reads through call_ids */
    unsigned backward_rows_reads, backward_reads;
    bool weight_tiled, weight_tiled_backward; /* in both directions, or only in that one */
    unsigned
        streamed_gradients;   /* a bit for each whose gradient goes straight to the batch's sink */
    unsigned fresh_params;    /* a bit for each whose gradient PASS_BACKWARD starts, uncleared */
    unsigned borrowed_params; /* a bit for each that is an earlier node's */
    bool backward_gives_y;    /* so the forward pass is left out where the backward one runs */
    bool own_phase;           /* its backward pass runs between barriers, on as many rows as fit */
    bool is_view;             /* the output is the first input as it lies, so nothing runs */
    bool only_trains;         /* it is a view in evaluation */
    bool hands_on_dy;         /* dx[0] is dy itself, where it is wanted */
};

struct assembly;

typedef void pass_function(const struct node *node, const struct call *call);

/* Adds to an ONNX graph what `node` computes in evaluation from its inputs `x`, and returns the
 * result. All of them are float32, in their nodes' shapes. */
typedef const char *onnx_layer_writer(struct onnx_builder *b, const struct node *node,
                                      const char *const *x);

struct layer_type {
    const char *name;
    const struct key *keys; /* offsets into the state; may be NULL */
    size_t state_size;
    size_t min_inputs, max_inputs; /* both 0 for exactly one */
    bool activates;                /* takes an `activation` key */
    bool is_activation;            /* can be the value of one */
    bool prefetches;               /* it computes for long on little memory */

    /* Fills in defaults that depend on other keys. May be NULL. */
    void (*complete)(struct node *node, json_t *object);
    /* Whether its settings call for the field "inputs" as one more input. May be NULL. */
    bool (*reads_ids)(const struct node *node);
    /* Adds a composite's parts, and returns the last. NULL for any other layer. */
    struct node *(*expand)(const struct assembly *assembly, const struct node *node);
    /* Finds what else `build` needs among the graph's earlier nodes, which are built. May be NULL.
     */
    bool (*look_back)(struct node *node, struct node *const *earlier, struct error *error);
    /* Checks the inputs' shapes, adds the parameters and describes the node. */
    bool (*build)(struct node *node, struct param_list *params, struct error *error);
    /* Frees what `build` allocated, whether or not it ran or succeeded. May be NULL. */
    void (*release)(struct node *node);
    /* NULL if the layer has no form in ONNX. */
    onnx_layer_writer *write_onnx;
    /* Offers the node the work of `next`, its only reader. If it accepts, it describes itself anew
     * and its output is `next`'s from then on. May be NULL. */
    bool (*absorb)(struct node *node, const struct node *next);
    /* Describes the node anew, for batches of up to `rows`. May be NULL. */
    void (*fit)(struct node *node, size_t rows);
    /* How many tiles a weight-tiled node's pass has. */
    size_t (*tiles)(const struct node *node, enum pass pass, size_t rows);
    /* How many sums the `_ROWS` passes gather in training, now that the parameters have their
     * roles. May be NULL. */
    size_t (*sum_count)(const struct node *node);
    /* Gets the whole batch's sums from such a pass, on one thread. */
    void (*finish_reduction)(const struct node *node, enum pass pass, const struct call *call);

    pass_function *passes[PASS_COUNT]; /* NULL where there is nothing to do */
};

/* The layers that a spec can name; NULL past the end. */
const struct layer_type *layer_type_at(size_t index);

extern const struct layer_type dense_layer, conv2d_layer, max_pool_layer, avg_pool_layer,
    global_max_pool_layer, global_avg_pool_layer, flatten_layer, batch_norm_layer, layer_norm_layer,
    dropout_layer, add_layer, concat_layer, relu_layer, gelu_layer, silu_layer, tanh_layer,
    sigmoid_layer, embedding_layer, multiply_layer, dot_layer;

extern const struct layer_type patch_embedding_layer, position_embedding_layer, attention_layer,
    transformer_block_layer, sequence_mean_layer, repeat_layer;

/* The state of a `repeat_layer`. */
struct repeat {
    size_t count;
    json_t *layers;
};

/* Makes a dense layer's `units` a multiple of the features of `like`, an earlier node. */
void dense_scale_units(struct node *node, const struct node *like);

/* Makes a built embedding of "inputs" add its gradient to the shards' copies, as other layers do,
 * so that one of them can share its table. */
void embedding_lend_table(struct node *node);

extern const struct layer_type unembedding_layer;

/* A field of the batch as numbers. Its state is the field's index. For a reader that takes ids,
 * field_layer_read_ids runs in place of its forward pass. */
extern const struct layer_type field_layer;
pass_function field_layer_read_ids;

/* The graph's last node: from outputs and labels to each row's loss. Its state is a struct loss. */
extern const struct layer_type loss_layer;

/* Added by the graph: center + spread * x, with the figures of the labels' field. */
extern const struct layer_type rescale_layer;

/* The `write_onnx` of a layer whose output in evaluation is its input. */
onnx_layer_writer layer_write_identity;

/* Adds a parameter to `node` and to the model's list. */
struct param *node_add_param(struct node *node, struct param_list *params, const char *name,
                             struct shape shape, enum param_init init);

/* Fails unless all its inputs have one shape. */
bool node_check_alike(const struct node *node, struct error *error);

static inline void node_set_name(struct node *node, struct key_path name) {
    node->made_name = name;
    node->name = node->made_name.text;
}

static inline bool node_is_weight_tiled(const struct node *node, enum pass pass) {
    return pass == PASS_BACKWARD ? node->weight_tiled || node->weight_tiled_backward
                                 : node->weight_tiled && pass == PASS_FORWARD;
}

static inline size_t node_size(const struct node *node) {
    return shape_size(&node->shape);
}

static inline size_t node_sum_count(const struct node *node) {
    return node->type->sum_count ? node->type->sum_count(node) : 0;
}
