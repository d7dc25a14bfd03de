/* How the wide schedule cuts attention into tiles of equal work.
 *
 * Each head of each row is a unit, and a tile takes a run of units. Where one head would be too
 * large a share of the batch's work, its row is cut into parts by position, and each part of a head
 * is a unit. In the backward pass, every part after the first leaves a partial sum of the queries'
 * gradient in a slot of the workspace. */
#pragma once

#include "nn/layers/sequence.h"

/* `slot` is NULL unless the piece is to leave a partial sum there, shaped like the row's y. */
typedef void piece_function(const struct node *node, const struct call *call, size_t row,
                            const struct attention_piece *piece, float *slot);

/* In all of these, `shape` is that of a padded row. */
size_t attention_count_tiles(const struct attention *shape, const struct call *call);
/* Calls `function` for each piece of the call's tile. */
void attention_run_tile(const struct attention *shape, enum pass pass, piece_function *function,
                        const struct node *node, const struct call *call);

/* The round that adds the slots to the queries' gradient. It has no tiles if no row is cut. */
size_t attention_count_sum_tiles(const struct attention *shape, const struct call *call);
void attention_run_sum_tile(const struct attention *shape, const struct call *call);

/* Enough for any batch. */
size_t attention_workspace_bytes(const struct attention *shape);
