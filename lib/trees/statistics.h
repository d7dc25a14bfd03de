/* Ordered target statistics (Prokhorenkova et al., 2018), which turn categories into numbers.
 *
 * The statistic of an id is the mean by which the targets of its rows exceed those of all rows,
 * shrunk towards 0. A model predicts with the statistics of all training rows. But a training row
 * must not see its own target, or the trees would learn to read it back. So the rows are put in a
 * random order, and each gets the statistics of those before it. A few such orders are averaged. */
#pragma once

#include "base/team.h"
#include "trees/features.h"
#include "trees/training_set.h"

struct statistics {
    const struct tree_features *features;
    size_t rows;    /* the most */
    float *ordered; /* [statistics, rows]: what the training rows get */
    double *sums;   /* [table_rows, statistic_width + 1], each row's last being its weight */

    /* The rows in hand. */
    size_t *chunk_rows;
    int32_t *chunk_ids;
};

/* Borrows `features`. */
void statistics_place(struct statistics *statistics, const struct tree_features *features,
                      size_t rows, struct arena_layout *layout);

/* Fills `ordered` and the table[table_rows, statistic_width]. The labels are ids if there are
 * several statistics. If it is abandoned, it leaves the table alone. */
void statistics_fit(struct statistics *statistics, float *table, const struct training_set *set,
                    uint64_t stream, struct team *team);
