/* How the CPU calls a layer. A layer's arithmetic is a few functions, its passes. Each is called on
 * a part of the batch at a time, from many threads at once, with all of its memory laid out for it.
 * A pass never allocates, takes a lock or sees the team. Its work is cut in one of three ways:
 *
 * - By rows: a call gets a group of the batch's rows.
 * - By positions, if the layer allows it: a call gets some tokens or pixels, of one row or several.
 * - Into tiles of the layer's own: a call gets the whole batch, and does one tile of one round of
 *   the work. A barrier comes before and after each round. */
#pragma once

#include "base/memory.h"
#include "kernels/kernels.h"
#include "nn/batch.h"
#include "nn/node.h"
#include "nn/packing.h"

/* In the order in which they run. Most layers have only PASS_FORWARD and PASS_BACKWARD. */
enum pass {
    /* Rearranges the first parameter into `shared`, if the schedule has any: once a training step,
     * or only once in a run if the parameter is frozen. */
    PASS_PREPARE,
    /* Adds x's share to the sums over the batch. It runs only in training, and only for a node that
     * has such sums. A barrier follows, and then `finish_reduction`. */
    PASS_FORWARD_ROWS,
    /* Writes partial results from x into `saved`. It is tiled, and runs only in training for a node
     * whose schedule has `forward_parts`. */
    PASS_FORWARD_PARTS,
    /* Writes y from x. */
    PASS_FORWARD,
    /* Does what PASS_BACKWARD needs first, and is never tiled. If the node has
     * sums over the batch, it adds to them, and a barrier and `finish_reduction` follow. */
    PASS_BACKWARD_ROWS,
    /* Writes dx and adds to the parameters' gradients, from dy. It runs only if at least one of
     * those is wanted, so the dx of a node with one input and no parameters is never NULL. */
    PASS_BACKWARD,
    PASS_COUNT,
};

/* One call of a pass. Each array starts at the call's own part, and is NULL where it is not
 * wanted. No output overlaps an input, unless the schedule asks for that with `dx_is_dy`. */
struct call {
    const struct kernels *kernels;
    const struct batch *batch;
    const struct node_schedule *schedule; /* the node's */
    bool training;
    size_t first_row, rows; /* not for a layer that goes `by_position` */
    /* A position is a vector along the last axis. These are of y, and do not count those that its
     * packing leaves out. */
    size_t first_position, positions;
    struct packing packing, x_packing; /* of y and dy, and of x and dx; all but ids */
    size_t tile_count;         /* from `tile` on; more than 1 only if the tiling `takes_runs` */
    size_t chunk, round, tile; /* in a tiled pass; see struct tiling */

    /* A backward pass gets x and y only if the node's schedule says that it reads them. */
    const float *x[INPUTS_MAX];
    float *y;
    float *dy;             /* a backward pass may change it; a tile, only its own share */
    float *dx[INPUTS_MAX]; /* to be overwritten */
    /* To be added to. One is NULL if its parameter is frozen, or its gradient is streamed. A
     * tiled pass gets only its `whole_gradients`. */
    float *gradients[NODE_PARAMS_MAX];
    /* A bit for each of the `fresh_params` or `whole_gradients` that is to be overwritten. */
    unsigned fresh_gradients;
    double *sums; /* over the batch; to be added to */

    struct prefetch_list *prefetches; /* what the phase reads or writes next; may be NULL */

    /* `saved_bytes` for each row, which the forward pass leaves for the backward ones. It is NULL
     * if none of those will run. With `forward_parts`, it holds the parts' sums instead. */
    void *saved;
    void *shared;    /* `shared_bytes`, which PASS_PREPARE or `finish_reduction` writes */
    void *workspace; /* `workspace_bytes`, which all the tiles and rounds of a tiled pass share */
    void *scratch;   /* `scratch_bytes` of this thread's own, which start on a cache line */
};

typedef void pass_function(const struct node *node, const struct call *call);

/* The number of values in the call's y. */
static inline size_t call_size(const struct call *call, const struct node *node) {
    return call->positions * shape_last(&node->shape);
}

/* Where one of the call's positions, counted from 0, lies in the padded batch. */
static inline size_t call_place(const struct call *call, size_t position) {
    return packing_place(&call->packing, call->first_position + position);
}

/* How many of the call's positions, from that one on, are neighbours in one padded row. */
static inline size_t call_run(const struct call *call, size_t position) {
    const size_t place = call_place(call, position), length = call->packing.length;
    const size_t most = size_min(length - place % length, call->positions - position);
    size_t count = call->packing.places ? 1 : most;
    while (count < most && call_place(call, position + count) == place + count)
        count++;
    return count;
}

/* The values of one of the node's `id_inputs`. */
static inline const int32_t *call_ids(const struct call *call, size_t input) {
    return (const int32_t *)call->x[input];
}
