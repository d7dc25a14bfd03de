/* Correcting a held-out fraction that has examples which the model has trained on. */
#pragma once

#include "train/overlap.h"

struct redraw {
    struct row_set *kept, *held_out; /* the caller's, zeroed; they need row_set_done in any case */
    size_t trained;                  /* how many of the drawn examples the model has trained on */
    bool exact;                      /* or else that count is estimated from a sample */
    bool by_group;                   /* it includes the other examples of their groups */
};

/* Fills the sets only if any drawn example has been trained on. What is then held out is what was
 * held out before, and the new examples that were drawn; that may be nothing. A split by time, or
 * of sequences, only loses examples. Only whole groups may make it larger than the draw. */
bool redraw_split(struct redraw *redraw, const struct lineage *lineage,
                  const struct split_subsets *drawn, const atomic_bool *stop, struct error *error);
