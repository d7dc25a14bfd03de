/* The candidate splits of one tree, as one flat list, so that their gains are a single loop.
 *
 * A histogram has a sum for each candidate: that of the rows that pass it. It is first filled with
 * the sum of each bin, and candidates_accumulate turns those into the candidates' sums. A feature
 * with B as its greatest bin has these:
 *
 *   categories  B + 1, each of one bin
 *   numbers     B + 1, of the bins from 1 to 0, 1, ..., B; missing values fail
 *               and if some may be missing, B - 1 more, of the bins from 2, 3, ..., B on
 *
 * The features come in groups, each padded to whole GAIN_BLOCKs by candidates that nothing passes.
 */
#pragma once

#include "trees/bins.h"
#include "trees/leaf_rows.h"

enum {
    GROUP_FEATURES = 8,
    GROUP_CANDIDATES_MAX = GROUP_FEATURES * 2 * (BINS_MAX + 1),
};

struct candidates {
    const struct binned_rows *binned;
    size_t feature_count; /* that a tree sees */
    size_t capacity;      /* the most candidates */
    uint32_t *features;   /* ascending */
    uint32_t *firsts;     /* the first candidate of each feature, and then the end */
};

/* Borrows `binned`. */
void candidates_place(struct candidates *candidates, const struct binned_rows *binned,
                      const struct tree_features *features, const struct tree_settings *settings,
                      struct arena_layout *layout);

/* Draws the features for a new tree. */
void candidates_draw(struct candidates *candidates, uint64_t stream);

static inline size_t candidates_group_count(const struct candidates *candidates) {
    return size_div_up(candidates->feature_count, GROUP_FEATURES);
}

/* The features, and the candidates, of some adjacent groups. They may reach past the last. */
struct slice candidates_features_of(const struct candidates *candidates, struct slice groups);
struct slice candidates_of(const struct candidates *candidates, struct slice groups);

/* For one group of a whole histogram. */
void candidates_accumulate(const struct candidates *candidates, gradient_pair *histogram,
                           size_t group);

/* A candidate as a test of bins, and as the same test of values. */
struct chosen_split {
    struct bin_test test;
    int32_t feature;
    float low, high;
};

struct chosen_split candidates_describe(const struct candidates *candidates, size_t candidate);
