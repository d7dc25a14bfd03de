/* A booster adds trees to a forest, one in each round. It keeps the training rows in bins, and
 * their scores. Both follow from the data and the forest, bit for bit, so no checkpoint holds them.
 *
 * booster_load.c reads the rows, gradients.c prepares a round's gradients, and booster.c makes the
 * round. */
#pragma once

#include "trees/forest.h"
#include "trees/grower.h"
#include "trees/objective.h"
#include "trees/statistics.h"

/* All that a model of trees predicts with. Its outputs are center + spread * the forest's scores.
 */
struct tree_model {
    struct tree_settings settings;
    struct tree_features features;
    struct tree_objective objective;
    float center, spread;
    struct forest forest;
    float *statistics; /* the table that tree_features_read takes */
};

enum {
    BOOSTER_ROWS_MAX = 1 << 28, /* the rounding of their gradients must fit in a gradient_pair */
};

/* The least `l2`, which keeps a leaf of rows that are all but certain from dividing by zero. */
#define L2_MIN 1e-6

struct booster {
    struct tree_model *model;
    struct training_set set; /* has no rows until it is loaded */
    float *scores;           /* [rows, outputs] */

    struct statistics statistics;
    struct binned_rows binned;
    struct grower grower;
    struct derivatives *derivatives; /* [rows, outputs], times the rows' weights */
    struct gradient_sums *tile_sums;
    struct feature_block *blocks;
    double *scratch; /* booster_scratch_size for each thread */
};

/* For up to `rows` rows. Borrows `model`, and changes it as it trains. */
void booster_place(struct booster *booster, struct tree_model *model, size_t rows, size_t threads,
                   struct arena_layout *layout);

/* Reads the feed's rows, which have `weights` unless that is NULL, and fits the model's statistics
 * to them. It also fits the bias of a forest without trees. If it is abandoned, it stays unloaded.
 */
void booster_load(struct booster *booster, const struct feed *feed, const float *weights,
                  size_t rows, uint64_t stream, struct team *team);

/* Finds the splits of the next tree, for which the forest must have room. It may be abandoned, and
 * changes neither the scores nor the trees that the forest counts. */
void booster_grow(struct booster *booster, uint64_t stream, struct team *team);
/* Gives that tree's leaves their values, and adds it to the forest and to the scores. */
void booster_commit(struct booster *booster, struct team *team);

/* For the booster's own files. */

static inline size_t booster_scratch_size(const struct booster *booster) {
    return TREE_BLOCK * booster->model->forest.outputs;
}

void gradients_place(struct booster *booster, struct arena_layout *layout);
/* Fills in the derivatives, and what the grower needs before a tree. */
void gradients_prepare(struct booster *booster, uint64_t stream, struct team *team);
