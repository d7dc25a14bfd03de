/* What does not fit between a file's tensors and a model's weights, as a message that lists them
 * side by side:
 *
 *     last.pt does not fit the model:
 *       in the file           in the model
 *       fc.weight [10, 32]    head/kernel [10, 32]
 *       temperature []        -
 */
#pragma once

#include "base/error.h"
#include "base/shape.h"

/* Zeroed, it is empty. */
struct misfits {
    struct misfit *items;
    size_t count;
};

/* Adds a tensor that has no weight, a weight that has no tensor, or a pair whose shapes differ.
 * `our_shape` is the one that the file should have. It copies its arguments, and does not read the
 * shape of a side whose name is NULL. */
void misfits_add(struct misfits *misfits, const char *their_name, const struct shape *their_shape,
                 const char *our_name, const struct shape *our_shape);

/* Fails with ERROR_CONFLICT unless there are none, and leaves none. A tensor and a weight that are
 * both unmatched share a line if they have one shape. The message has room for error_locate. */
bool misfits_check(struct misfits *misfits, const char *file_name, struct error *error);
