/* A classifier's outputs as the probabilities that its predictions give. They are doubles: in
 * float32, all logits past 17 would tie at 1, and lose the ranking that metrics see. Any thread. */
#pragma once

#include "metrics/loss.h"

/* The number of classes or labels. A single binary output stands for two classes. It is 0 for a
 * model of values. */
size_t probabilities_count(const struct loss *loss);

/* Whether an example has any number of its labels, and not exactly one. */
static inline bool loss_is_multilabel(const struct loss *loss) {
    return loss->type->kind == OUTPUT_BINARY && loss->outputs > 1;
}

/* Overwrites probabilities[probabilities_count] from one example's outputs, and returns the most
 * likely class. That is the first of equals. */
size_t probabilities_of(double *probabilities, const float *outputs, const struct loss *loss);
