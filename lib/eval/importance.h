/* Permutation importance: how much worse a model of a table scores when one column's cells are
 * shuffled among the rows. One thread at a time. */
#pragma once

#include "eval/held_out.h"

struct importance_setup {
    struct held_out *set;
    const struct predictions *plain; /* of the set's first `count` examples, as they are */
    size_t count;
    const struct deciding_metric *metric;
    double affordable_rows; /* that may be predicted, over all columns and repeats */
};

/* Adds "importance" and "importance_method" to `report`, or else a warning that says why not. It
 * does nothing for other data than a table. */
bool importance_add(json_t *report, const struct importance_setup *setup, struct error *error);
