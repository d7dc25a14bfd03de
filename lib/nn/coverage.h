/* Which positions of its sequences a model has to compute: for each node from the graph, and for
 * each position from the batch. */
#pragma once

#include "nn/graph.h"

/* What decides a position's coverage. */
struct coverage_rule {
    size_t length; /* of a padded row, or 0 if the model packs nothing */
    unsigned uses; /* the `enum sequence_use` of all its layers together */
    bool reads_ids;
};

/* Sets the coverages in the nodes' schedules. With `all_outputs`, a model of tokens gives its
 * outputs at every position, and not only at those with a label. */
struct coverage_rule coverage_assign(struct node_schedule *schedules, const struct graph *graph,
                                     bool all_outputs);

/* Writes the narrowest coverage that has each position of a row. `ids` is room for a row's. */
void coverage_mark(uint8_t *marks, const struct coverage_rule *rule, const struct feed *feed,
                   size_t row, int32_t *ids);

/* Lists the positions of `coverage` among marks[rows, length], as struct packing has them. */
void coverage_list(size_t *starts, size_t *places, const uint8_t *marks, size_t rows, size_t length,
                   enum coverage coverage);

/* Passes that take a value to a narrower coverage, and its gradient back. */
pass_function coverage_gather, coverage_scatter;

/* The bits of `enum sequence_use` that hold for a built node, or 0. */
unsigned coverage_use_of(const struct node *node);
/* Whether it can be computed for only some positions of a sequence. */
bool coverage_can_pack(const struct node *node);
