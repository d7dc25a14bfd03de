/* How a GPU computes a type of layer. The files in operators/ define these, and operators/table.c
 * pairs them with the layers.
 *
 * `forward` and `backward` are called only while a graph is captured, so they see a batch's shape
 * and nothing else of it. Whatever differs between two batches of one shape, such as random keys,
 * `stage` writes on the host, and the graph fetches it before its first kernel. */
#pragma once

#include "device/device.h"
#include "metrics/loss.h"
#include "nn/batch.h"
#include "nn/layer.h"

/* The memory that a call needs besides its arrays, in bytes. */
struct operator_room {
    size_t saved;   /* the node's own, from its forward pass until the step's end */
    size_t scratch; /* for one pass, and only for the main stream */
    size_t staged, host_scratch;
    size_t largest; /* not bytes: the elements of the largest array in `saved` or `scratch` */
};

struct operator_call {
    const struct device_module *gpu;
    struct device *device;
    bool training;
    bool bfloat16; /* the type of the operands of products, and of all gradients but the weights' */
    bool fuses_relu;
    const struct node *fused_pool; /* or NULL; y and dy are then the pool's */
    size_t rows;
    size_t positions, x_positions; /* in all the rows of y, and of x[0] */

    /* `room` sees no more than that. */
    struct device_array x[INPUTS_MAX], y;
    struct device_array dy, dx[INPUTS_MAX];
    /* In float32, and in the type of the operands of products. */
    struct device_array weights[NODE_PARAMS_MAX], operands[NODE_PARAMS_MAX];
    struct device_array gradients[NODE_PARAMS_MAX];
    float *marks; /* of a sparse table that is trained; see struct device_param_step */

    /* `stage` gets these on the host, and the passes on the device. */
    const int32_t *ids; /* of the node's `id_inputs`, in padded rows */
    void *staged, *scratch;

    void *saved;
    /* Pinned memory, for a loss: a loss or a token's result for each, and a copy of x. */
    void *results;
    float *outputs;
};

typedef void operator_pass(const struct node *node, const struct operator_call *call);

/* All but `forward` may be NULL. */
struct device_operator {
    bool multiplies; /* its inputs are the operands of products, or become them */
    bool absorbs_relu, absorbs_max_pool; /* that are its only readers, in either order */
    struct operator_room (*room)(const struct node *node, const struct operator_call *call);
    void (*stage)(const struct node *node, const struct operator_call *call,
                  const struct batch *batch);
    operator_pass *forward;
    /* It writes each dx and gradient that is wanted. A loss has none: it writes dx as it goes
     * forward. An operator may change dy only before it uses another stream. */
    operator_pass *backward;
};

/* The operator of a built node that is not a field or a view. Fails, naming it, if there is none.
 */
const struct device_operator *operator_find(const struct node *node, struct error *error);

extern const struct device_operator dense_operator, lora_operator, convolution_operator,
    direct_convolution_operator, pool_operator, embedding_operator, position_embedding_operator,
    class_token_operator, attention_operator, sequence_pool_operator, norm_operator,
    batch_norm_operator, activation_operator, dropout_operator, add_operator, multiply_operator,
    dot_operator, scale_operator, affine_operator, concat_operator, piecewise_linear_operator,
    loss_operator, token_loss_operator;

/* Whether a convolution that has absorbed a pool, and whose input wants no gradient, is better
 * computed by direct_convolution_operator. */
bool operator_suits_direct_convolution(const struct node *node);

/* The kind of a built-in loss, or DEVICE_LOSS_COUNT for a program's own. */
enum device_loss_kind operator_loss_kind(const struct loss *loss);

/* What operators share */

/* That of a node whose state starts with a struct sliding. */
struct device_window operator_window(const struct node *node, const struct operator_call *call);

static inline size_t operator_width(const struct node *node) {
    return shape_last(&node->shape);
}

/* The number of values in the call's y. */
static inline size_t operator_count(const struct node *node, const struct operator_call *call) {
    return call->positions * operator_width(node);
}

/* Those of x[0], which the node's ids mask if it reads any. */
static inline struct device_sequences operator_sequences(const struct node *node,
                                                         const struct operator_call *call) {
    return (struct device_sequences){call->rows, call->x_positions / call->rows, call->ids,
                                     node_length(node->inputs[0])};
}

/* Room for `count` operands of products, which is a multiple of a cache line. */
static inline size_t operand_bytes(const struct operator_call *call, size_t count) {
    return size_round_up(size_mul(count, device_element_bytes(call->bfloat16)), CACHE_LINE);
}

static inline struct device_array operands_at(const struct operator_call *call, void *memory) {
    return (struct device_array){memory, call->bfloat16};
}

static inline struct device_array adding(struct device_array array) {
    array.adds = true;
    return array;
}

/* Does nothing if `y` is not wanted. */
static inline void operator_copy(const struct operator_call *call, struct device_array y,
                                 struct device_array x, size_t count) {
    if (y.data)
        call->gpu->assign(call->device, (struct device_matrix){y}, (struct device_matrix){x}, 1,
                          count);
}

/* Zeroes what a kernel is about to write only in part, unless it is added to. */
static inline struct device_array operator_clear(const struct operator_call *call,
                                                 struct device_array array, size_t count) {
    if (!array.adds)
        call->gpu->fill(call->device, array, 0, count);
    return adding(array);
}

/* Sums the rows of a into a vector's gradient, if that is wanted, beside the main stream. */
static inline void operator_sum_rows(const struct operator_call *call, struct device_array gradient,
                                     struct device_matrix a, struct device_array b, size_t rows,
                                     size_t columns) {
    if (!gradient.data)
        return;
    call->gpu->use_stream(call->device, STREAM_VECTORS);
    call->gpu->sum_rows(call->device, gradient, a, b, rows, columns);
    call->gpu->use_stream(call->device, STREAM_MAIN);
}
