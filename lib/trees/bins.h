/* The training rows' features as bytes. A number's values are cut at its quantiles into bins from 1
 * on, and a missing one is in bin 0. The bin of a category is its id. */
#pragma once

#include "base/team.h"
#include "trees/features.h"
#include "trees/settings.h"

struct feature_bins {
    size_t count; /* the greatest bin */
    bool are_categories, may_be_missing;
    float edges[BINS_MAX - 1]; /* edges[i] is the greatest value of bin i + 1 */
};

/* Each byte is kept twice: histograms read a few rows of all features, and a split reads many rows
 * of one. */
struct binned_rows {
    size_t rows, features; /* the most rows */
    struct feature_bins *bins;
    uint8_t *by_row, *by_feature;

    /* The values that the edges are chosen from: [features, sample_rows]. */
    float *sample;
    size_t sample_rows;
    uint32_t *sort_room; /* [threads, 2, sample_rows] */
};

void binned_rows_place(struct binned_rows *binned, const struct tree_features *features,
                       size_t rows, size_t threads, struct arena_layout *layout);

/* Cuts each feature into at most `most` bins, by the first `count` values of its sample. */
void binned_rows_cut(struct binned_rows *binned, const struct tree_features *features, size_t count,
                     size_t most, struct team *team);

/* Then stores `count` rows from `first_row` on, given their values[features, TREE_BLOCK]. */
void binned_rows_store(const struct binned_rows *binned, const float *values, size_t first_row,
                       size_t count);
