/* The folds of a stage's training set, for an engine that has them. */
#pragma once

#include "base/folds.h"
#include "data/sampler.h"

/* Zeroed, there are none. */
struct stage_folds {
    size_t count;
    uint8_t *of_example;                /* for each of the dataset's; see base/folds.h */
    struct row_set held_out[FOLDS_MAX]; /* by each fold */
    struct row_set all_held_out;
    size_t mean_trained; /* the rows that a fold's model trains on */
    bool follow_time;
    struct arena memory;
};

/* Divides a table's `rows`. Errors are laid at `path`. It needs stage_folds_done even if it fails.
 */
bool stage_folds_draw(struct stage_folds *folds, size_t count, const struct subset *rows,
                      const char *path, struct error *error);
void stage_folds_done(struct stage_folds *folds);
