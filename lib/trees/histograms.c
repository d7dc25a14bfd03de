/* Summing the rows of new leaves into histograms, and finding their best splits.
 *
 * Summing is cut into tiles by leaf, by spans of features and, for a large leaf, by rows. Searching
 * is cut by groups of features. */
#include <pthread.h>
#include <string.h>

#include "base/abandon.h"
#include "base/random.h"
#include "trees/grower.h"

enum {
    SPAN_GROUPS = 8,
    SPAN_FEATURES = SPAN_GROUPS * GROUP_FEATURES,
    SPAN_CANDIDATES_MAX = SPAN_GROUPS * GROUP_CANDIDATES_MAX,
    TILE_ROWS_MIN = 2048,
    TILES_PER_THREAD = 2,
    /* Less work than this, in additions, is done by one thread. */
    SHARED_WORK_MIN = 16384,
    NOISE_VALUES = 2 * GROUP_CANDIDATES_MAX,
};

/* Some rows of a leaf. There is a tile of them for each span. */
struct histogram_tile {
    const struct growing_leaf *leaf;
    struct slice rows;
};

static size_t span_count(const struct grower *grower) {
    return size_div_up(candidates_group_count(&grower->candidates), SPAN_GROUPS);
}

static size_t partial_size(const struct grower *grower) {
    return size_min(grower->candidates.capacity, SPAN_CANDIDATES_MAX);
}

void histograms_place(struct grower *grower, struct arena_layout *layout) {
    const size_t threads = grower->threads;
    const size_t tiles = tree_leaf_count(grower->settings) + TILES_PER_THREAD * threads;
    grower->partial_histograms = arena_place(layout, threads > 1 ? threads : 0,
                                             partial_size(grower) * sizeof(gradient_pair));
    grower->tiles = arena_place(layout, tiles, sizeof *grower->tiles);
    grower->group_bests = arena_place(layout, candidates_group_count(&grower->candidates),
                                      sizeof *grower->group_bests);
    grower->gains = arena_place(layout, threads, GROUP_CANDIDATES_MAX * sizeof(float));
    grower->noise = arena_place(layout, NOISE_VALUES, sizeof(float));
    if (grower->noise && grower->settings->split_noise > 0)
        random_truncated_normals(grower->noise, NOISE_VALUES, RANDOM_TREES, 0);
}

struct histogram_search {
    const struct grower *grower;
    size_t sibling_count;
    uint64_t stream;
    pthread_mutex_t lock; /* for adding a partial histogram to a leaf's */
};

/* Summing */

/* Overwrites `sums`, which starts at the first candidate of the span. */
static void sum_span(const struct grower *grower, gradient_pair *sums, struct slice groups,
                     size_t channel, struct slice rows) {
    const struct candidates *candidates = &grower->candidates;
    const struct slice features = candidates_features_of(candidates, groups);
    const struct slice span = candidates_of(candidates, groups);
    gradient_pair *histograms[SPAN_FEATURES];
    for (size_t i = 0; i < features.count; i++)
        histograms[i] = sums + (candidates->firsts[features.first + i] - span.first);
    memset(sums, 0, span.count * sizeof *sums);
    grower->kernels->histogram(&(struct histogram_task){
        histograms, candidates->features + features.first, features.count, grower->binned->by_row,
        grower->binned->features, grower->channels[channel].pairs,
        grower->groups.order + rows.first, rows.count});
}

static void sum_tile(void *context, size_t index, size_t thread) {
    struct histogram_search *search = context;
    const struct grower *grower = search->grower;
    const struct histogram_tile *tile = &grower->tiles[index / span_count(grower)];
    const struct slice groups = {index % span_count(grower) * SPAN_GROUPS, SPAN_GROUPS};
    const struct slice span = candidates_of(&grower->candidates, groups);
    for (size_t c = 0; c < grower->channel_count; c++) {
        gradient_pair *sums = tile->leaf->histogram + c * grower->candidates.capacity + span.first;
        if (tile->rows.count == tile->leaf->sampled.count) {
            sum_span(grower, sums, groups, c, tile->rows);
            continue;
        }
        gradient_pair *partial = grower->partial_histograms + thread * partial_size(grower);
        sum_span(grower, partial, groups, c, tile->rows);
        pthread_mutex_lock(&search->lock);
        grower->kernels->add_pairs(sums, partial, span.count, 1);
        pthread_mutex_unlock(&search->lock);
    }
}

static void sum_leaves(struct histogram_search *search, struct team *team) {
    const struct grower *grower = search->grower;
    const struct candidates *candidates = &grower->candidates;
    size_t total = 0, count = 0;
    for (size_t i = 0; i < search->sibling_count; i++)
        total += grower->siblings[i].summed->sampled.count;
    const size_t threads =
        total * candidates->feature_count < SHARED_WORK_MIN ? 1 : team_size(team);
    const size_t wanted = threads > 1 ? TILES_PER_THREAD * threads / span_count(grower) : 1;
    const size_t tile_rows = size_max(size_div_up(total, size_max(wanted, 1)), TILE_ROWS_MIN);
    for (size_t i = 0; i < search->sibling_count; i++) {
        const struct growing_leaf *leaf = grower->siblings[i].summed;
        const size_t parts = size_div_up(leaf->sampled.count, tile_rows);
        for (size_t c = 0; parts > 1 && c < grower->channel_count; c++)
            memset(leaf->histogram + c * candidates->capacity, 0,
                   candidates->firsts[candidates->feature_count] * sizeof(gradient_pair));
        for (size_t j = 0; j < parts; j++)
            grower->tiles[count++] =
                (struct histogram_tile){leaf, slice_of(leaf->sampled, j, parts)};
    }
    team_run_on(team, threads, count * span_count(grower), sum_tile, search);
}

/* Searching */

static void complete(const struct grower *grower, const struct sibling_leaves *siblings,
                     size_t group, struct slice span) {
    for (size_t c = 0; siblings->summed->sampled.count > 0 && c < grower->channel_count; c++) {
        const size_t offset = c * grower->candidates.capacity;
        gradient_pair *summed = siblings->summed->histogram + offset;
        candidates_accumulate(&grower->candidates, summed, group);
        if (siblings->rest)
            grower->kernels->add_pairs(siblings->rest->histogram + offset + span.first,
                                       summed + span.first, span.count, -1);
    }
}

static void add_gains(const struct grower *grower, float *gains, const struct growing_leaf *leaf,
                      struct slice span) {
    for (size_t c = 0; leaf && leaf->sampled.count > 1 && c < grower->channel_count; c++) {
        struct gain_rule rule = grower->channels[c].rule;
        rule.total = leaf->totals[c];
        if ((int32_t)rule.total / 2 >= rule.min_hessian)
            grower->kernels->split_gains(
                gains, leaf->histogram + c * grower->candidates.capacity + span.first, span.count,
                &rule);
    }
}

/* Clears the gains for the next use. */
static struct best_candidate take_best(const struct grower *grower, float *gains, struct slice span,
                                       uint64_t bits) {
    float merit = 0;
    const size_t best =
        grower->kernels->best_gain(&merit, gains, grower->noise + bits % GROUP_CANDIDATES_MAX,
                                   grower->noise_scale, span.count);
    memset(gains, 0, span.count * sizeof *gains);
    return (struct best_candidate){best < span.count ? (uint32_t)(span.first + best) : NO_CANDIDATE,
                                   merit};
}

static void search_group(void *context, size_t group, size_t thread) {
    const struct histogram_search *search = context;
    const struct grower *grower = search->grower;
    const struct slice span = candidates_of(&grower->candidates, (struct slice){group, 1});
    const bool symmetric = grower->settings->growth == GROWTH_SYMMETRIC;
    const uint64_t bits = random_bits(search->stream, group);
    float *gains = grower->gains + thread * GROUP_CANDIDATES_MAX;
    for (size_t i = 0; i < search->sibling_count && !abandon_is_due(); i++) {
        const struct sibling_leaves *siblings = &grower->siblings[i];
        complete(grower, siblings, group, span);
        add_gains(grower, gains, siblings->rest, span);
        if (!symmetric)
            grower->group_bests[group][1] = take_best(grower, gains, span, bits >> 32);
        add_gains(grower, gains, siblings->summed, span);
    }
    grower->group_bests[group][0] = take_best(grower, gains, span, bits);
}

static struct best_candidate best_of_groups(const struct grower *grower, size_t side) {
    struct best_candidate best = {NO_CANDIDATE};
    for (size_t group = 0; group < candidates_group_count(&grower->candidates); group++) {
        const struct best_candidate own = grower->group_bests[group][side];
        if (own.index != NO_CANDIDATE && (best.index == NO_CANDIDATE || own.merit > best.merit))
            best = own;
    }
    return best;
}

void histograms_search(struct grower *grower, size_t sibling_count, uint64_t stream,
                       struct team *team) {
    const struct candidates *candidates = &grower->candidates;
    struct histogram_search search = {grower, sibling_count, stream, PTHREAD_MUTEX_INITIALIZER};
    sum_leaves(&search, team);
    const size_t work = 4 * sibling_count * candidates->firsts[candidates->feature_count];
    team_run_on(team, work < SHARED_WORK_MIN ? 1 : TEAM_MAX, candidates_group_count(candidates),
                search_group, &search);
    pthread_mutex_destroy(&search.lock);
    if (grower->settings->growth == GROWTH_SYMMETRIC) {
        grower->leaves->best = best_of_groups(grower, 0);
        return;
    }
    grower->siblings->summed->best = best_of_groups(grower, 0);
    if (grower->siblings->rest)
        grower->siblings->rest->best = best_of_groups(grower, 1);
}
