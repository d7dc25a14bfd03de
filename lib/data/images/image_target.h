/* What a model of images predicts. One that was trained on a metadata.csv has a table's `target` in
 * what it has fitted, and one that was trained on folders has only `labels`. Any thread. */
#pragma once

#include "data/features/encoder.h"

/* Reads either into a zeroed `target`, which borrows from `fitted`, and has no name for folders. It
 * needs target_done even if this fails. `fitted` may come from a user's file. */
bool image_target_read(struct target *target, const json_t *fitted, struct error *error);

/* Whether each image has exactly one of its labels. */
static inline bool image_target_is_class(const struct target *target) {
    return target->labels && !target->separator;
}

/* As target_field, with the number of classes as its `ids`. */
struct field image_target_field(const struct target *target);
