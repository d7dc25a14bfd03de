/* The settings of gradient-boosted trees, which are the keys of `model.trees`. */
#pragma once

#include "base/keys.h"

enum growth {
    GROWTH_SYMMETRIC, /* all the leaves of a level are split alike */
    GROWTH_LEAF,      /* the leaf with the greatest gain is split next */
};

enum {
    BINS_MAX = 255, /* with the bin of missing values, they fit in a byte */
    SYMMETRIC_DEPTH_MAX = 12,
};

struct tree_settings {
    enum growth growth;
    size_t rounds, depth, leaves, min_leaf_rows, bins, one_hot;
    double learning_rate, l2, row_fraction, column_fraction, split_noise;
};

extern const struct key tree_keys[];

/* Reads `object`, found at `path` in the spec, and writes the defaults into it. */
bool tree_settings_read(struct tree_settings *settings, json_t *object, const char *path,
                        struct error *error);

static inline size_t tree_leaf_count(const struct tree_settings *settings) {
    return settings->growth == GROWTH_LEAF ? settings->leaves : (size_t)1 << settings->depth;
}

static inline size_t tree_split_count(const struct tree_settings *settings) {
    return settings->growth == GROWTH_LEAF ? settings->leaves - 1 : settings->depth;
}
