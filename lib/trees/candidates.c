/* Listing a tree's candidate splits. */
#include "trees/candidates.h"

#include <math.h>

#include "base/random.h"
#include "trees/forest.h"

static size_t count_for(size_t bins, bool may_be_missing) {
    return may_be_missing ? 2 * bins : bins + 1;
}

void candidates_place(struct candidates *candidates, const struct binned_rows *binned,
                      const struct tree_features *features, const struct tree_settings *settings,
                      struct arena_layout *layout) {
    const size_t seen = (size_t)ceil(settings->column_fraction * (double)features->count);
    size_t all = tree_features_statistics(features) * count_for(settings->bins, false);
    for (size_t i = 0; i < features->plain_count; i++)
        all += features->plain[i].categories
                   ? features->plain[i].categories + 1
                   : count_for(settings->bins, features->plain[i].marks_missing);
    *candidates = (struct candidates){binned, seen};
    candidates->capacity =
        size_round_up(all + candidates_group_count(candidates) * GAIN_BLOCK, GAIN_BLOCK);
    candidates->features = arena_place(layout, seen, sizeof(uint32_t));
    candidates->firsts = arena_place(layout, seen + 1, sizeof(uint32_t));
}

/* Selection sampling: a feature is taken with the probability of those wanted over those left. */
void candidates_draw(struct candidates *candidates, uint64_t stream) {
    const struct binned_rows *binned = candidates->binned;
    const size_t wanted = candidates->feature_count;
    size_t end = 0;
    for (size_t f = 0, taken = 0; taken < wanted; f++) {
        if (random_bits(stream, f) % (binned->features - f) >= wanted - taken)
            continue;
        candidates->features[taken] = (uint32_t)f;
        candidates->firsts[taken++] = (uint32_t)end;
        end += count_for(binned->bins[f].count, binned->bins[f].may_be_missing);
        if (taken % GROUP_FEATURES == 0 || taken == wanted)
            end = size_round_up(end, GAIN_BLOCK);
    }
    candidates->firsts[wanted] = (uint32_t)end;
}

struct slice candidates_features_of(const struct candidates *candidates, struct slice groups) {
    const size_t first = groups.first * GROUP_FEATURES;
    return (struct slice){
        first, size_min(groups.count * GROUP_FEATURES, candidates->feature_count - first)};
}

struct slice candidates_of(const struct candidates *candidates, struct slice groups) {
    const struct slice features = candidates_features_of(candidates, groups);
    const size_t first = candidates->firsts[features.first];
    return (struct slice){first, candidates->firsts[features.first + features.count] - first};
}

void candidates_accumulate(const struct candidates *candidates, gradient_pair *histogram,
                           size_t group) {
    const struct slice features = candidates_features_of(candidates, (struct slice){group, 1});
    for (size_t i = features.first; i < features.first + features.count; i++) {
        const struct feature_bins *bins = &candidates->binned->bins[candidates->features[i]];
        if (bins->are_categories)
            continue;
        const size_t count = bins->count;
        gradient_pair *sums = histogram + candidates->firsts[i], sum = sums[0] = 0;
        for (size_t bin = 1; bin <= count; bin++)
            sums[bin] = sum += sums[bin];
        for (size_t bin = 1; bins->may_be_missing && bin < count; bin++)
            sums[count + bin] = sum - sums[bin];
    }
}

struct chosen_split candidates_describe(const struct candidates *candidates, size_t candidate) {
    size_t i = 0;
    while (candidates->firsts[i + 1] <= candidate)
        i++;
    const struct binned_rows *binned = candidates->binned;
    const size_t feature = candidates->features[i];
    const struct feature_bins *bins = &binned->bins[feature];
    const uint8_t *column = binned->by_feature + feature * binned->rows;
    const size_t at = candidate - candidates->firsts[i], last = bins->count;
    if (bins->are_categories)
        return (struct chosen_split){{column, (uint8_t)at, (uint8_t)at},
                                     (int32_t)feature,
                                     (float)at - 0.5F,
                                     (float)at + 0.5F};
    const size_t low = at <= last ? 1 : at - last + 1, high = size_min(at, last);
    return (struct chosen_split){{column, (uint8_t)low, (uint8_t)high},
                                 (int32_t)feature,
                                 low > 1 ? bins->edges[low - 2] : -NO_BOUND,
                                 high < last ? bins->edges[high - 1] : NO_BOUND};
}
