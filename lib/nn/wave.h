/* The part of a batch that goes through a plan's phases at once, with the packing of its sequences.
 * Most batches are a single wave. */
#pragma once

#include "nn/execution.h"

struct wave {
    struct batch batch;                      /* its rows, as a batch of their own */
    size_t first_row;                        /* in the whole batch */
    struct packing packings[COVERAGE_COUNT]; /* all but the first */

    const struct executor *executor;
    const struct batch *whole;
};

/* Finds which positions of the batch have to be computed. The wave must then stay in place. */
void wave_begin(struct wave *wave, const struct executor *executor, const struct batch *batch,
                struct team *team);

/* Moves on to the next wave, and tells the batch's sink of that. False after the last. */
bool wave_next(struct wave *wave);
