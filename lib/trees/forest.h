/* A forest: trees whose leaves add up to a score for each output. All trees have room for the same
 * number of splits. A split that a tree does not use has equal bounds, so no row passes it. */
#pragma once

#include <float.h>

#include "base/memory.h"
#include "kernels/kernels.h"
#include "trees/settings.h"

/* The bound of a split on the side where it has none. Checkpoints hold only finite numbers. */
#define NO_BOUND FLT_MAX

struct forest {
    size_t split_count, leaf_count, outputs; /* of each tree */
    bool symmetric;
    size_t count, capacity; /* of trees */

    float *bias;       /* [outputs] */
    int32_t *features; /* [capacity, split_count], like the next two; see struct tree_splits */
    float (*bounds)[2];
    int32_t *leaves; /* NULL if it is symmetric */
    float *values;   /* [capacity, leaf_count, outputs] */
};

void forest_init(struct forest *forest, const struct tree_settings *settings, size_t outputs);
void forest_place(struct forest *forest, struct arena_layout *layout);

static inline struct tree_splits forest_splits(const struct forest *forest, size_t tree) {
    const size_t first = tree * forest->split_count;
    return (struct tree_splits){forest->features + first, forest->bounds + first,
                                forest->symmetric ? NULL : forest->leaves + first,
                                forest->split_count};
}

static inline float *forest_values(const struct forest *forest, size_t tree) {
    return forest->values + tree * forest->leaf_count * forest->outputs;
}

/* Completes scores[rows, outputs], which hold the trees before `first_tree`, for the first `rows`
 * rows of features[any, TREE_BLOCK]. With a `first_tree` of 0 it overwrites them. Trees are added
 * in order, so the bits do not depend on how that is divided among calls. It may be abandoned. */
void forest_score(const struct forest *forest, float *scores, const float *features, size_t rows,
                  size_t first_tree, const struct kernels *kernels);

/* For splits from a file: checks that each reads one of `feature_count` features, and divides a
 * leaf that exists by then. */
bool forest_check(const struct forest *forest, size_t feature_count, struct error *error);
