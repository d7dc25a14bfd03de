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

enum {
    /* Each phase of a wide schedule should have this many tiles or more, whatever the batch. */
    WIDE_TILES = 32,
    ROUNDS_MAX = 8,
};

/* How a pass is cut into tiles of its layer's own. It takes its rounds in order, once for each of
 * its chunks. The layer's `tiles` and `chunks` say how many there are of those. */
struct tiling {
    const char *rounds[ROUNDS_MAX]; /* their names in a profile; none if the pass is not tiled */
    size_t workspace_bytes;
    unsigned takes_runs; /* a bit for each round in which a call may get several adjacent tiles */
};

/* What a program does for a node. It computes them all, unless the graph is split; see frozen.h. */
struct duty {
    enum {
        DUTY_COMPUTE,
        DUTY_STORE, /* after computing it */
        DUTY_LOAD,
        DUTY_NONE,
    } kind;
    size_t offset; /* of what is stored or loaded, in a row of the batch's `frozen_outputs` */
};

static inline bool duty_runs(struct duty duty) {
    return duty.kind == DUTY_COMPUTE || duty.kind == DUTY_STORE;
}

struct node_schedule {
    /* These are set before the layer's `schedule` is called, which it is only if its duty runs. */
    struct duty duty;
    bool training;
    /* The model is too large to be cut by rows alone. Long passes should be tiled or go by
     * position, and no large gradient should have a copy in each shard. */
    bool wide;
    bool wants_dx;                      /* a trained parameter depends on one of its inputs */
    enum coverage coverage, x_coverage; /* of y, and of the inputs other than ids */
    size_t max_rows, max_positions; /* in the largest batch; the latter of y, or of a packed x */
    size_t output_size; /* of one padded row of y; after fusion, that of the last node absorbed */

    /* Every layer that computes sets those of these that it needs. See struct call. */
    double flops;         /* of the forward pass for one row, roughly */
    size_t saved_bytes;   /* for each row */
    size_t shared_bytes;  /* once */
    size_t scratch_bytes; /* for each thread, however many rows a call has */
    unsigned backward_rows_reads, backward_reads; /* READS_X and READS_Y */
    unsigned unread_inputs;                       /* a bit for each that READS_X leaves out */

    /* Work and copies that can be left out. */
    bool is_view;            /* its output is its first input as that lies, so nothing runs */
    bool view_in_evaluation; /* the same, but not in training */
    bool dx_is_dy;           /* dx[0] shares the buffer of dy, so the pass need not write it */
    bool backward_gives_y;   /* the forward pass is left out where the backward one runs */
    unsigned fresh_params;   /* a bit for each gradient that is not cleared before PASS_BACKWARD */

    /* Tiling. */
    struct tiling tilings[PASS_COUNT];
    unsigned streamed_gradients; /* a bit for each that the pass sends straight to the sink */
    unsigned whole_gradients; /* a bit for each that a wide pass finds in `gradients`, in the sink's
                                 own memory */
    /* More scratch for a tiled backward pass: once, and for each row of the whole batch. */
    size_t tile_scratch_bytes, tile_scratch_row_bytes;
    /* Unless it is 0, PASS_FORWARD_PARTS gives this many partial results for each row in training,
     * and PASS_FORWARD goes by rows to add them up. */
    size_t forward_parts;

    /* Its place among the phases. */
    bool own_phase;    /* its backward pass runs between barriers, on as many rows as fit */
    bool mixes_rows;   /* a row's result may depend on the others, so the batch is a single wave */
    bool prefers_rows; /* it would be much slower in a wide schedule */
    bool prefetches;   /* it computes for long on little memory, so it can prefetch for others */

    /* The nodes after it whose work it has absorbed. Each of those is a view. */
    bool fused_relu;
    const struct node *fused_pool;
};

struct schedule_options {
    bool training, wide;
    bool all_outputs;          /* a model of tokens gives them at positions without a label too */
    size_t rows;               /* of the largest batch */
    size_t packed_rows;        /* a batch's packed positions fill no more padded rows than this */
    const struct duty *duties; /* by node; NULL if the graph is not split */
};

struct graph;
struct coverage_rule;

/* Schedules a built graph whose parameters have their final roles. Returns one schedule for each
 * node, by its index, which the caller frees. */
struct node_schedule *schedule_graph(const struct graph *graph,
                                     const struct schedule_options *options,
                                     struct coverage_rule *rule);

/* The size of the node's kernel, or 0 if it only looks its weights up. */
size_t schedule_multiplied_weights(const struct node *node);

/* Whether the wide schedule can run the graph, and whether it suits it for batches of `rows`. */
bool schedule_can_be_wide(const struct graph *graph);
bool schedule_suits_wide(const struct graph *graph, const struct duty *duties, size_t rows);
/* Whether the whole graph is wide by its weights alone, and so for any batch. */
bool schedule_is_large(const struct graph *graph);

/* For a layer's `absorb`: takes over `next` if it is a ReLU, and says whether it was. */
bool schedule_absorb_relu(struct node_schedule *schedule, const struct node *next);

static inline bool schedule_is_tiled(const struct node_schedule *schedule, enum pass pass) {
    return schedule->tilings[pass].rounds[0] != NULL;
}

/* The positions in one padded row of the node's y. */
static inline size_t schedule_length(const struct node_schedule *schedule,
                                     const struct node *node) {
    return schedule->output_size ? schedule->output_size / shape_last(&node->shape) : 0;
}
