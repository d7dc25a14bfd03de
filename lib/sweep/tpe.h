/* The tree-structured Parzen estimator (Bergstra et al., 2011). It fits one density to the best
 * trials and another to the rest, and proposes points at which the first is high. */
#pragma once

#include "sweep/search.h"

enum {
    TPE_CANDIDATES = 24
};

struct tpe_candidate {
    double point[SWEEP_PARAMETERS_MAX];
    double promise; /* the logarithm of the ratio of the two densities */
};

/* From the first `ended` trials. */
void tpe_propose(struct tpe_candidate candidates[TPE_CANDIDATES], const struct sweep_spec *sweep,
                 const struct history *history, size_t ended, uint64_t stream);
