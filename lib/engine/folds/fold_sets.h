/* The rows that each fold's model trains on, and those that it holds out. */
#pragma once

#include "engine/engine.h"

struct fold_set {
    size_t *rows;   /* of the whole training set: first those to train on, then the held-out ones */
    float *weights; /* of those rows */
    size_t trained, held_out;
};

struct fold_sets {
    struct fold_set sets[FOLDS_MAX];
    size_t count;
    struct feed feed; /* of the whole training set, during a step */
    bool is_filled, is_weighted;
};

/* For a training set of up to `rows` rows. */
void fold_sets_place(struct fold_sets *folds, size_t count, size_t rows,
                     struct arena_layout *layout);

/* Each step begins with this. The first one draws the whole set and divides it. */
void fold_sets_enter_step(struct fold_sets *folds, const struct engine_step *step);
