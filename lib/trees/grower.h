/* A grower finds the splits of one tree, given each row's gradients in fixed point. All of its sums
 * are integers, so it may divide its work by the size of the team without changing a bit.
 *
 * A model with several outputs has several channels of gradients, whose gains are added. grower.c
 * decides what is split, and histograms.c sums the rows and finds the best candidates. */
#pragma once

#include "trees/candidates.h"

enum {
    CHANNELS_MAX = 4
};

#define NO_CANDIDATE UINT32_MAX

/* One channel's gradients for a tree. */
struct gradient_channel {
    gradient_pair *pairs;  /* [rows] */
    struct gain_rule rule; /* with the total of the sampled rows */
};

struct best_candidate {
    uint32_t index; /* or NO_CANDIDATE */
    float merit;    /* as in best_gain_kernel */
};

struct growing_leaf {
    struct slice sampled, others; /* its rows; only the first choose splits */
    size_t depth;
    gradient_pair totals[CHANNELS_MAX];
    gradient_pair *histogram; /* [channels, the candidates' capacity] */
    struct best_candidate best;
};

/* Two leaves that were one. The histogram of `summed` is made from its rows. Unless `rest` is NULL,
 * it has their parent's, from which that is subtracted. */
struct sibling_leaves {
    struct growing_leaf *summed, *rest;
};

struct grower {
    const struct tree_settings *settings;
    const struct binned_rows *binned;
    const struct kernels *kernels;
    size_t threads, channel_count;

    /* The caller fills these before each tree. */
    struct gradient_channel channels[CHANNELS_MAX];
    uint8_t *sampled; /* 1 for a row that chooses splits, else 0; NULL if all do */
    float noise_scale;

    /* The result, besides the splits: the rows of each leaf. */
    struct leaf_rows groups;
    struct growing_leaf *leaves;
    size_t leaf_count;

    /* Private. */
    struct candidates candidates;
    struct row_division *divisions;
    struct sibling_leaves *siblings;
    gradient_pair *histograms;
    gradient_pair *partial_histograms; /* one span's for each thread */
    struct histogram_tile *tiles;
    struct best_candidate (*group_bests)[2];
    float *gains; /* one group's for each thread */
    float *noise;
};

/* Borrows its arguments. */
void grower_place(struct grower *grower, const struct tree_settings *settings,
                  const struct binned_rows *binned, const struct tree_features *features,
                  size_t channels, size_t threads, struct arena_layout *layout);

/* Writes all of `splits`, for the first `rows` rows. It may be abandoned. */
void grower_grow(struct grower *grower, const struct tree_splits *splits, size_t rows,
                 uint64_t stream, struct team *team);

/* histograms.c */

void histograms_place(struct grower *grower, struct arena_layout *layout);

/* Gives each of the siblings its histogram and its `best`. In a symmetric tree they must be all of
 * its leaves, and the best for all of them together goes to the first leaf. */
void histograms_search(struct grower *grower, size_t sibling_count, uint64_t stream,
                       struct team *team);
