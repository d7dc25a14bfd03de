/* The frozen part of a graph: the nodes whose outputs depend on nothing but the example, because
 * none of them, and none before them, is trained, varies or uses the rest of the batch.
 *
 * A graph that has one can run as two programs. The part's own stores the outputs that the other
 * nodes read, side by side in a row of the batch's `frozen_outputs`, and the rest's loads them. */
#pragma once

#include "nn/graph.h"

struct frozen_split {
    size_t width;             /* the floats of such a row; 0 if the graph is not split */
    struct duty *part, *rest; /* by node, for each program; NULL if it is not */
};

/* Splits a built graph whose parameters have their final roles, if computing the part costs enough
 * more than keeping its outputs. With `keep_inputs` the rest always reads the field "inputs". */
void frozen_split_init(struct frozen_split *split, const struct graph *graph, bool keep_inputs);
void frozen_split_done(struct frozen_split *split);

/* Passes that copy a node's x to its place in `frozen_outputs`, and its y from there. */
pass_function frozen_store, frozen_load;
