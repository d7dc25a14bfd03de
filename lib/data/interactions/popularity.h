/* The most popular items. A model of interactions stores them, and recommends them to a user of
 * whom it knows nothing. Any thread. */
#pragma once

#include "data/interactions/histories.h"

/* A new {"ids": [...], "counts": [...]} of the most frequent of `items` ids, in descending order.
 */
json_t *popularity_count(const struct histories *histories, size_t items);

/* logits[items] = the logarithms of those counts, and -infinity for all other items. `popular` may
 * be NULL or come from a user's file; returns false if it has no item. */
bool popularity_to_logits(float *logits, size_t items, const json_t *popular);
