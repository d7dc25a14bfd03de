/* Which parameters mattered in a sweep. Any thread. */
#pragma once

#include "sweep/search.h"

enum {
    IMPORTANCE_TRIALS_MIN = 8
};

/* Writes a share for each parameter, and they add up to 1. Every trial of `history` has a loss.
 * Returns false if there are too few trials to tell, or if all did equally well. */
bool importance_measure(double *shares, const struct sweep_spec *sweep,
                        const struct history *history);
