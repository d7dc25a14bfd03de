/* How the CPU runs each node of a graph: what it costs, what memory it needs, how its work is cut
 * up, and which nodes are fused. Layers fill this in, and the program and the plan read it. It
 * follows from shapes alone and changes nothing in the graph. */
#pragma once

#include "nn/pass.h"

/* What a backward pass reads besides dy and `saved`. The rest may be overwritten by then. */
enum {
    READS_X = 1,
    READS_Y = 2
};

struct node_schedule {
    /* These are set before the layer's `schedule` is called. */
    size_t max_rows;    /* the largest batch */
    size_t output_size; /* of one row of y; after fusion, that of the last node absorbed */

    /* Every layer that computes sets those of these that it needs. See struct call. */
    double flops;         /* of the forward pass for one row, roughly */
    size_t saved_bytes;   /* for each row */
    size_t shared_bytes;  /* once */
    size_t scratch_bytes; /* for each thread, however many rows a call has */
    unsigned backward_rows_reads, backward_reads; /* READS_X and READS_Y */

    /* Work and copies that can be left out. */
    bool is_view;            /* its output is its first input as that lies, so nothing runs */
    bool view_in_evaluation; /* the same, but not in training */
    bool dx_is_dy;           /* dx[0] shares the buffer of dy, so the pass need not write it */
    bool backward_gives_y;   /* the forward pass is left out where the backward one runs */
    unsigned fresh_params;   /* a bit for each gradient that is not cleared before PASS_BACKWARD */

    /* Tiling by weights, for a node whose weights are much larger than its activations. */
    bool weight_tiled;           /* PASS_FORWARD and PASS_BACKWARD are */
    bool weight_tiled_backward;  /* PASS_BACKWARD alone is */
    unsigned streamed_gradients; /* a bit for each that the pass sends straight to the sink */
    /* More scratch for a weight-tiled backward pass: once, and for each row of the whole batch. */
    size_t tile_scratch_bytes, tile_scratch_row_bytes;
    /* Unless it is 0, PASS_FORWARD_PARTS gives this many partial results for each row in training,
     * and PASS_FORWARD goes by rows to add them up. */
    size_t forward_parts;

    /* Its place among the phases. */
    bool own_phase;  /* its backward pass runs between barriers, on as many rows as fit */
    bool prefetches; /* it computes for long on little memory, so it can prefetch for others */

    /* The nodes after it whose work it has absorbed. Each of those is a view. */
    bool fused_relu;
    const struct node *fused_pool;
};

struct graph;

/* Schedules a built graph for batches of up to `max_rows`. Returns one schedule for each node, by
 * its index, which the caller frees. */
struct node_schedule *schedule_graph(const struct graph *graph, size_t max_rows);

/* For a layer's `absorb`: takes over `next` if it is a ReLU, and says whether it was. */
bool schedule_absorb_relu(struct node_schedule *schedule, const struct node *next);

static inline bool schedule_is_weight_tiled(const struct node_schedule *schedule, enum pass pass) {
    if (pass == PASS_BACKWARD)
        return schedule->weight_tiled || schedule->weight_tiled_backward;
    return pass == PASS_FORWARD && schedule->weight_tiled;
}
