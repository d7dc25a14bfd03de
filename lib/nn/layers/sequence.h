/* What the layers over sequences, of shape [positions, width], share. */
#pragma once

#include "base/partition.h"
#include "nn/composite.h"

/* Fails unless `shape`, which a layer of type `what` at `node` reads, is that of a sequence. If the
 * node has a second input, that must have one id for each position. */
bool sequence_check(const struct node *node, const char *what, const struct shape *shape,
                    struct error *error);

/* Which of the call's positions of x its row number `row` has. */
static inline struct slice sequence_row(const struct call *call, size_t row) {
    return (struct slice){packing_count(&call->x_packing, call->first_row, row),
                          packing_count(&call->x_packing, call->first_row + row, 1)};
}

/* Where one of the call's positions of x lies in its padded rows. */
static inline size_t sequence_place(const struct call *call, size_t position) {
    const struct packing *packing = &call->x_packing;
    return packing_place(packing, packing_start(packing, call->first_row) + position) -
           call->first_row * packing->length;
}

/* The id or label, in the node's second input, of one of the call's positions of x. */
static inline int32_t sequence_id(const struct call *call, size_t position) {
    return call_ids(call, 1)[sequence_place(call, position)];
}

/* Adds to an ONNX graph whether each id is not padding, with new `axes` of one element. */
const char *sequence_onnx_mask(struct onnx_builder *b, const char *ids, const char *axes);
/* Adds the number of positions that x has when it is run, as a vector of one element. */
const char *sequence_onnx_length(struct onnx_builder *b, const char *x);
