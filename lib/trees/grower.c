/* Growing a tree, by level or by leaf. */
#include "trees/grower.h"

#include <string.h>

#include "base/abandon.h"
#include "base/random.h"

static bool is_symmetric(const struct grower *grower) {
    return grower->settings->growth == GROWTH_SYMMETRIC;
}

static size_t histogram_size(const struct grower *grower) {
    return grower->channel_count * grower->candidates.capacity;
}

void grower_place(struct grower *grower, const struct tree_settings *settings,
                  const struct binned_rows *binned, const struct tree_features *features,
                  size_t channels, size_t threads, struct arena_layout *layout) {
    const size_t leaves = tree_leaf_count(settings), rows = binned->rows;
    *grower = (struct grower){settings, binned, kernels_best(), threads, channels};
    for (size_t c = 0; c < channels; c++)
        grower->channels[c].pairs = arena_place(layout, rows, sizeof(gradient_pair));
    grower->sampled = settings->row_fraction < 1 ? arena_place(layout, rows, 1) : NULL;
    leaf_rows_place(&grower->groups, rows, leaves, threads, layout);
    candidates_place(&grower->candidates, binned, features, settings, layout);
    grower->leaves = arena_place(layout, leaves, sizeof *grower->leaves);
    grower->divisions = arena_place(layout, leaves, sizeof *grower->divisions);
    grower->siblings = arena_place(layout, leaves, sizeof *grower->siblings);
    /* The leaves of the last split are never searched. */
    grower->histograms = arena_place(layout, is_symmetric(grower) ? leaves / 2 : leaves - 1,
                                     size_mul(histogram_size(grower), sizeof(gradient_pair)));
    histograms_place(grower, layout);
}

static void plant(struct grower *grower, size_t rows, struct team *team) {
    struct growing_leaf *root = grower->leaves;
    *root = (struct growing_leaf){.sampled = {0, rows}, .histogram = grower->histograms};
    for (size_t c = 0; c < grower->channel_count; c++)
        root->totals[c] = grower->channels[c].rule.total;
    for (size_t row = 0; row < rows; row++)
        grower->groups.order[row] = (uint32_t)row;
    if (grower->sampled)
        leaf_rows_divide(&grower->groups, &(struct row_division){&root->sampled, &root->others}, 1,
                         (struct bin_test){grower->sampled, 0, 0}, team);
    grower->leaf_count = 1;
    grower->siblings[0] = (struct sibling_leaves){root};
}

/* A leaf without sampled rows has no histogram to read. */
static void share_totals(const struct grower *grower, struct growing_leaf *leaf,
                         struct growing_leaf *passed, size_t candidate) {
    for (size_t c = 0; leaf->sampled.count > 0 && c < grower->channel_count; c++) {
        passed->totals[c] = leaf->histogram[c * grower->candidates.capacity + candidate];
        leaf->totals[c] -= passed->totals[c];
    }
}

/* The smaller of the two is summed, into the histogram that is not their parent's. */
static struct sibling_leaves pair_up(const struct grower *grower, struct growing_leaf *leaf,
                                     struct growing_leaf *passed) {
    gradient_pair *parent = leaf->histogram;
    const struct sibling_leaves siblings = passed->sampled.count <= leaf->sampled.count
                                               ? (struct sibling_leaves){passed, leaf}
                                               : (struct sibling_leaves){leaf, passed};
    siblings.summed->histogram =
        grower->histograms + (size_t)(passed - grower->leaves) * histogram_size(grower);
    siblings.rest->histogram = parent;
    return siblings;
}

/* Splits the adjacent leaves `split` by one candidate. The rows that pass make new leaves. */
static void split_leaves(struct grower *grower, const struct tree_splits *splits, size_t index,
                         struct slice split, struct team *team) {
    struct growing_leaf *leaves = grower->leaves + split.first;
    struct growing_leaf *passed = grower->leaves + grower->leaf_count;
    const size_t candidate = leaves->best.index;
    const struct chosen_split chosen = candidates_describe(&grower->candidates, candidate);
    splits->features[index] = chosen.feature;
    splits->bounds[index][0] = chosen.low;
    splits->bounds[index][1] = chosen.high;
    if (splits->leaves)
        splits->leaves[index] = (int32_t)split.first;

    for (size_t i = 0; i < split.count; i++) {
        passed[i] = (struct growing_leaf){.depth = ++leaves[i].depth};
        share_totals(grower, &leaves[i], &passed[i], candidate);
        grower->divisions[2 * i] = (struct row_division){&leaves[i].sampled, &passed[i].sampled};
        grower->divisions[2 * i + 1] = (struct row_division){&leaves[i].others, &passed[i].others};
    }
    leaf_rows_divide(&grower->groups, grower->divisions, 2 * split.count, chosen.test, team);
    for (size_t i = 0; index + 1 < splits->count && i < split.count; i++)
        grower->siblings[i] = pair_up(grower, &leaves[i], &passed[i]);
    grower->leaf_count += split.count;
}

/* The leaves to split next, or none. */
static struct slice choose_leaves(const struct grower *grower) {
    const struct growing_leaf *leaves = grower->leaves;
    if (is_symmetric(grower))
        return (struct slice){0, leaves->best.index == NO_CANDIDATE ? 0 : grower->leaf_count};
    struct slice chosen = {0};
    for (size_t i = 0; i < grower->leaf_count; i++) {
        const bool is_deepest = leaves[i].depth > 0 && leaves[i].depth == grower->settings->depth;
        if (!is_deepest && leaves[i].best.index != NO_CANDIDATE &&
            (!chosen.count || leaves[i].best.merit > leaves[chosen.first].best.merit))
            chosen = (struct slice){i, 1};
    }
    return chosen;
}

void grower_grow(struct grower *grower, const struct tree_splits *splits, size_t rows,
                 uint64_t stream, struct team *team) {
    memset(splits->features, 0, splits->count * sizeof *splits->features);
    memset(splits->bounds, 0, splits->count * sizeof *splits->bounds);
    if (splits->leaves)
        memset(splits->leaves, 0, splits->count * sizeof *splits->leaves);
    candidates_draw(&grower->candidates, random_bits(stream, splits->count));
    plant(grower, rows, team);
    struct slice split = {0, 1};
    for (size_t i = 0; i < splits->count; i++) {
        histograms_search(grower, split.count, random_bits(stream, i), team);
        split = choose_leaves(grower);
        if (split.count == 0 || abandon_is_due())
            return;
        split_leaves(grower, splits, i, split, team);
    }
}
