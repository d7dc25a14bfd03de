/* How the CPU calls a layer. A layer's arithmetic is a few functions, its passes. Each is called on
 * a group of the batch's rows at a time, from many threads at once, with all of its memory laid out
 * for it. A pass never allocates, takes a lock or sees the team.
 *
 * A weight-tiled pass is the exception: it gets the whole batch in every call, does one tile of the
 * work, and runs between two barriers. */
#pragma once

#include "kernels/kernels.h"
#include "nn/batch.h"
#include "nn/node.h"

/* In the order in which they run. Most layers have only PASS_FORWARD and PASS_BACKWARD. */
enum pass {
    /* Rearranges the weights into `shared`, once a training step, if dx is wanted. */
    PASS_PREPARE,
    /* Adds x's share to the sums over the batch. It runs only in training, and only for a node that
     * has such sums. A barrier follows, and then `finish_reduction`. */
    PASS_FORWARD_ROWS,
    /* Writes partial results from x into `saved`. It is weight-tiled, and runs only in training for
     * a node whose schedule has `forward_parts`. */
    PASS_FORWARD_PARTS,
    /* Writes y from x. */
    PASS_FORWARD,
    /* Does what PASS_BACKWARD needs first, by rows even in a weight-tiled node. If the node has
     * sums over the batch, it adds to them, and a barrier and `finish_reduction` follow. */
    PASS_BACKWARD_ROWS,
    /* Writes dx and adds to the parameters' gradients, from dy. It runs only if at least one of
     * those is wanted, so the dx of a node with one input and no parameters is never NULL. */
    PASS_BACKWARD,
    PASS_COUNT,
};

/* One call of a pass. Each array starts at `first_row`, and is NULL where it is not wanted. No
 * output overlaps an input, unless the schedule asks for that with `dx_is_dy`. */
struct call {
    const struct kernels *kernels;
    const struct batch *batch;
    const struct node_schedule *schedule; /* the node's */
    bool training;
    size_t first_row, rows;
    size_t tile; /* in a weight-tiled pass */

    /* A backward pass gets x and y only if the node's schedule says that it reads them. */
    const float *x[INPUTS_MAX];
    float *y;
    float *dy;             /* any backward pass that is not weight-tiled may change it */
    float *dx[INPUTS_MAX]; /* to be overwritten */
    /* To be added to. One is NULL if its parameter is frozen, or its gradient is streamed. */
    float *gradients[NODE_PARAMS_MAX];
    unsigned fresh_gradients; /* a bit for each of the `fresh_params` that is to be overwritten */
    double *sums;             /* over the batch; to be added to */

    struct prefetch_list *prefetches; /* what the phase reads or writes next; may be NULL */

    /* `saved_bytes` for each row, which the forward pass leaves for the backward ones. It is NULL
     * if none of those will run. */
    void *saved;
    void *shared;  /* `shared_bytes`, which PASS_PREPARE or `finish_reduction` writes */
    void *scratch; /* `scratch_bytes` of this thread's own, which start on a cache line */
};

typedef void pass_function(const struct node *node, const struct call *call);

/* The values of one of the node's `id_inputs`. */
static inline const int32_t *call_ids(const struct call *call, size_t input) {
    return (const int32_t *)call->x[input];
}
