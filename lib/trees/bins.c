/* Choosing the bins of features, and putting rows into them. */
#include "trees/bins.h"

#include <math.h>
#include <string.h>

#include "base/abandon.h"

enum {
    /* The sample has this many values in all, within the bounds on its rows. */
    SAMPLE_VALUES = 1 << 22,
    SAMPLE_ROWS_MIN = 8192,
    SAMPLE_ROWS_MAX = 65536,
};

void binned_rows_place(struct binned_rows *binned, const struct tree_features *features,
                       size_t rows, size_t threads, struct arena_layout *layout) {
    const size_t count = features->count, affordable = SAMPLE_VALUES / count;
    const size_t sampled =
        size_min(rows, size_min(size_max(affordable, SAMPLE_ROWS_MIN), SAMPLE_ROWS_MAX));
    *binned = (struct binned_rows){rows, count, .sample_rows = sampled};
    binned->bins = arena_place(layout, count, sizeof *binned->bins);
    binned->by_row = arena_place(layout, size_mul(rows, count), sizeof *binned->by_row);
    binned->by_feature = arena_place(layout, size_mul(rows, count), sizeof *binned->by_feature);
    binned->sample = arena_place(layout, count, sampled * sizeof(float));
    binned->sort_room = arena_place(layout, 2 * threads, sampled * sizeof(uint32_t));
}

/* Keys that sort as their numbers do. */
static uint32_t key_of(float x) {
    uint32_t bits;
    x += 0.0F; /* makes -0 into 0 */
    memcpy(&bits, &x, sizeof bits);
    return bits >> 31 ? ~bits : bits | 1U << 31;
}

static float number_of(uint32_t key) {
    const uint32_t bits = key >> 31 ? key ^ 1U << 31 : ~key;
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* A radix sort, since qsort would allocate, and take longer than a small table's first hundred
 * rounds. An even number of passes leaves the result in `keys`. */
static void sort_keys(uint32_t *keys, uint32_t *spare, size_t count) {
    for (unsigned shift = 0; shift < 32; shift += 8) {
        uint32_t starts[256 + 1] = {0};
        for (size_t i = 0; i < count; i++)
            starts[1 + (keys[i] >> shift & 255)]++;
        for (size_t digit = 1; digit < 256; digit++)
            starts[digit] += starts[digit - 1];
        for (size_t i = 0; i < count; i++)
            spare[starts[keys[i] >> shift & 255]++] = keys[i];
        uint32_t *sorted = spare;
        spare = keys;
        keys = sorted;
    }
}

static float midway(float low, float high) {
    const float middle = low / 2 + high / 2;
    return middle >= low && middle < high ? middle : low;
}

/* Each bin takes an equal share of the values that the earlier ones have left. A frequent value
 * starts a bin of its own, and when few distinct values are left, each of them does. */
static void cut(struct feature_bins *bins, const uint32_t *keys, size_t count, size_t most) {
    size_t distinct = 0;
    for (size_t i = 0; i < count; i++)
        distinct += i == 0 || keys[i] != keys[i - 1];
    bins->count = 1;
    for (size_t begin = 0, at = 0, end; at < count && bins->count < most; at = end, distinct--) {
        for (end = at + 1; end < count && keys[end] == keys[at];)
            end++;
        const size_t left = most - bins->count, share = (count - begin) / (left + 1);
        if (at > begin && (distinct <= left || at - begin >= share || end - at >= share)) {
            bins->edges[bins->count++ - 1] = midway(number_of(keys[at - 1]), number_of(keys[at]));
            begin = at;
        }
    }
}

struct bin_cutting {
    struct binned_rows *binned;
    const struct tree_features *features;
    size_t count, most;
};

static void cut_feature(void *context, size_t index, size_t thread) {
    const struct bin_cutting *cutting = context;
    const struct binned_rows *binned = cutting->binned;
    const struct plain_feature plain = index < cutting->features->plain_count
                                           ? cutting->features->plain[index]
                                           : (struct plain_feature){0};
    struct feature_bins *bins = &binned->bins[index];
    *bins = (struct feature_bins){size_max(plain.categories, 2) - 1, plain.categories > 0,
                                  plain.marks_missing};
    if (bins->are_categories || abandon_is_due())
        return;
    const float *sample = binned->sample + index * binned->sample_rows;
    uint32_t *keys = binned->sort_room + 2 * thread * binned->sample_rows;
    size_t count = 0;
    for (size_t i = 0; i < cutting->count; i++)
        if (!isnan(sample[i]))
            keys[count++] = key_of(sample[i]);
    sort_keys(keys, keys + binned->sample_rows, count);
    cut(bins, keys, count, cutting->most);
}

void binned_rows_cut(struct binned_rows *binned, const struct tree_features *features, size_t count,
                     size_t most, struct team *team) {
    team_run(team, binned->features, cut_feature,
             &(struct bin_cutting){binned, features, count, most});
}

/* A binary search of all the rows in step, so that their loads overlap. */
static void find_bins(uint8_t *out, const struct feature_bins *bins, const float *values,
                      size_t count) {
    uint32_t below[TREE_BLOCK] = {0}; /* the edges that are known to be less than the value */
    for (uint32_t open = (uint32_t)bins->count; open > 1; open -= open / 2)
        for (size_t i = 0; i < count; i++)
            below[i] += (bins->edges[below[i] + open / 2 - 1] < values[i]) * (open / 2);
    for (size_t i = 0; i < count; i++)
        out[i] = isnan(values[i]) ? 0 : (uint8_t)(1 + below[i]);
}

void binned_rows_store(const struct binned_rows *binned, const float *values, size_t first_row,
                       size_t count) {
    const size_t features = binned->features;
    for (size_t f = 0; f < features; f++, values += TREE_BLOCK) {
        const struct feature_bins *bins = &binned->bins[f];
        uint8_t *column = binned->by_feature + f * binned->rows + first_row;
        uint8_t *rows = binned->by_row + first_row * features + f;
        if (!bins->are_categories)
            find_bins(column, bins, values, count);
        for (size_t i = 0; bins->are_categories && i < count; i++)
            column[i] = values[i] >= 0 && values[i] <= (float)bins->count ? (uint8_t)values[i] : 0;
        for (size_t i = 0; i < count; i++)
            rows[i * features] = column[i];
    }
}
