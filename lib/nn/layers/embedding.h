/* What a built `embedding` looks up, for an engine that keeps the table elsewhere. Any thread. */
#pragma once

#include "nn/batch.h"
#include "nn/node.h"

/* The most rows of the table that one example looks up, and the bytes of scratch that takes. */
size_t embedding_cells(const struct node *node);
size_t embedding_scratch_bytes(const struct node *node);

/* Writes the terms, from a row of the table to a bag, of the batch's row number `row`, whose `ids`
 * these are. Its bags count from `first_bag`. Returns the end of the terms. */
struct row_term *embedding_list_terms(struct row_term *terms, const struct node *node,
                                      const struct batch *batch, bool training, size_t row,
                                      const int32_t *ids, size_t first_bag, void *scratch);

/* Sorts terms by the bits from `low` up of their `to`, which is below `bound`, and otherwise keeps
 * their order. `spare` has room for as many. Returns whichever of the two has the result. */
struct row_term *row_terms_sort(struct row_term *terms, struct row_term *spare, size_t count,
                                unsigned low, size_t bound);

/* Adds the terms, which go from rows of the table to bags, to `y`, which is zeroed. */
void embedding_look_up(float *y, const struct node *node, const struct kernels *kernels,
                       const struct row_term *terms, size_t count);
