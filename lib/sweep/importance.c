/* A forest of extremely randomised trees (Geurts et al., 2006) is fitted to the trials' ranks, and
 * a parameter is credited with the variance that its splits remove. Ranks keep one diverged trial
 * from explaining everything. Trees, unlike correlations, see a best value in the middle of a
 * range, and give little credit to a parameter that only moved along with another. */
#include "sweep/importance.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"

enum {
    FOREST_TREES = 200,
    TREE_TRIALS_MAX = 500,
    TREE_DEPTH_MAX = 8,
    SPLIT_TRIALS_MIN = 4,
};

struct importance_forest {
    const struct sweep_spec *sweep;
    const double *points;
    double *ranks;
    double *gains; /* by parameter */
    uint64_t stream, draws;
};

/* One value of a choice against the others, or a range at a threshold. */
struct trial_split {
    size_t parameter;
    double at, gain;
};

static double coordinate(const struct importance_forest *forest, size_t trial, size_t parameter) {
    return forest->points[trial * forest->sweep->parameter_count + parameter];
}

static bool goes_left(const struct importance_forest *forest, const struct trial_split *split,
                      size_t trial) {
    const double value = coordinate(forest, trial, split->parameter);
    return forest->sweep->parameters[split->parameter].values ? value == split->at
                                                              : value <= split->at;
}

static double draw_place(struct importance_forest *forest, size_t parameter, const size_t *trials,
                         size_t count) {
    const double chance = random_uniform(forest->stream, forest->draws++);
    const struct sweep_parameter *range = &forest->sweep->parameters[parameter];
    if (range->values)
        return coordinate(forest, trials[(size_t)(chance * (double)count)], parameter);
    double low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        low = fmin(low, coordinate(forest, trials[i], parameter));
        high = fmax(high, coordinate(forest, trials[i], parameter));
    }
    return range->scale == SCALE_LOG ? low * pow(high / low, chance) : low + chance * (high - low);
}

static struct trial_split draw_split(struct importance_forest *forest, size_t parameter,
                                     const size_t *trials, size_t count) {
    struct trial_split split = {parameter, draw_place(forest, parameter, trials, count)};
    double sums[2] = {0}, counts[2] = {0};
    for (size_t i = 0; i < count; i++) {
        const bool side = goes_left(forest, &split, trials[i]);
        sums[side] += forest->ranks[trials[i]];
        counts[side]++;
    }
    if (counts[0] && counts[1])
        split.gain = counts[0] * counts[1] / (double)count *
                     pow(sums[0] / counts[0] - sums[1] / counts[1], 2);
    return split;
}

/* NOLINTNEXTLINE(misc-no-recursion): TREE_DEPTH_MAX deep */
static void grow(struct importance_forest *forest, size_t *trials, size_t count, size_t depth) {
    if (count < SPLIT_TRIALS_MIN || depth == TREE_DEPTH_MAX)
        return;
    /* A random start keeps the first parameter from winning every tie. */
    const size_t width = forest->sweep->parameter_count;
    const size_t first = random_bits(forest->stream, forest->draws++) % width;
    struct trial_split best = {0};
    for (size_t i = 0; i < width; i++) {
        const struct trial_split split = draw_split(forest, (first + i) % width, trials, count);
        best = split.gain > best.gain ? split : best;
    }
    if (best.gain == 0)
        return;
    forest->gains[best.parameter] += best.gain;
    size_t left = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t trial = trials[i];
        if (goes_left(forest, &best, trial)) {
            trials[i] = trials[left];
            trials[left++] = trial;
        }
    }
    grow(forest, trials, left, depth + 1);
    grow(forest, trials + left, count - left, depth + 1);
}

static int compare_losses(const void *a, const void *b) {
    const double x = **(const double *const *)a, y = **(const double *const *)b;
    return (x > y) - (x < y);
}

/* Equal losses share the mean of their ranks. The caller frees the result. */
static double *rank_losses(const double *losses, size_t count) {
    const double **sorted = memory_new(count, sizeof *sorted);
    for (size_t i = 0; i < count; i++)
        sorted[i] = &losses[i];
    qsort(sorted, count, sizeof *sorted, compare_losses);
    double *ranks = memory_new(count, sizeof *ranks);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && *sorted[end] == *sorted[first])
            end++;
        for (size_t i = first; i < end; i++)
            ranks[sorted[i] - losses] = (double)(first + end - 1) / 2;
    }
    free(sorted);
    return ranks;
}

bool importance_measure(double *shares, const struct sweep_spec *sweep,
                        const struct history *history) {
    if (history->count < IMPORTANCE_TRIALS_MIN)
        return false;
    double gains[SWEEP_PARAMETERS_MAX] = {0}, total = 0;
    struct importance_forest forest = {sweep, history->points,
                                       rank_losses(history->losses, history->count), gains};
    size_t trials[TREE_TRIALS_MAX];
    const size_t count = size_min(history->count, TREE_TRIALS_MAX);
    for (size_t tree = 0; tree < FOREST_TREES; tree++) {
        const uint64_t stream = random_stream(0, RANDOM_REPORT, tree);
        forest.stream = random_bits(stream, 0);
        for (size_t i = 0; i < count; i++)
            trials[i] = random_permute(random_bits(stream, 1), i, history->count);
        grow(&forest, trials, count, 0);
    }
    free(forest.ranks);
    for (size_t i = 0; i < sweep->parameter_count; i++)
        total += gains[i];
    for (size_t i = 0; total > 0 && i < sweep->parameter_count; i++)
        shares[i] = gains[i] / total;
    return total > 0;
}
