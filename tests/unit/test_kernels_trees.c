/* The kernels of trees against their plain twins. */
#include "test_kernels.h"

TestSuite(kernels_trees, .timeout = 60);

static gradient_pair draw_pair(struct trial *t) {
    return ((gradient_pair)draw(t, 0, 2000) - 1000) * ((gradient_pair)1 << 32) +
           (gradient_pair)draw(t, 1, 1000);
}

static gradient_pair *new_pairs(struct trial *t, size_t count) {
    gradient_pair *pairs = new_bytes(t, count * sizeof *pairs);
    for (size_t i = 0; i < count; i++)
        pairs[i] = draw_pair(t);
    return pairs;
}

static void check_histogram(struct trial *t) {
    enum {
        BINS = 256,
        FEATURES_MAX = 21
    };
    const size_t all_rows = one_in(t, 10) ? 2500 : draw(t, 1, 60),
                 stride = draw(t, 1, FEATURES_MAX);
    uint8_t *bins = new_bytes(t, all_rows * stride);
    uint32_t *rows = new_bytes(t, all_rows * sizeof *rows), columns[FEATURES_MAX];
    for (size_t i = 0; i < all_rows * stride; i++)
        bins[i] = (uint8_t)draw(t, 0, BINS - 1);
    gradient_pair *histograms[FEATURES_MAX];
    struct histogram_task task = {histograms, columns, 0, bins, stride, new_pairs(t, all_rows),
                                  rows};
    for (uint32_t row = 0; row < all_rows; row++)
        if (!one_in(t, 4))
            rows[task.count++] = row;
    for (uint32_t column = 0; column < stride; column++)
        if (column == 0 || !one_in(t, 4))
            columns[task.features++] = column;

    const size_t bytes = task.features * BINS * sizeof(gradient_pair);
    gradient_pair *sums[] = {new_bytes(t, bytes), new_bytes(t, bytes)};
    for (size_t side = 0; side < 2; side++) {
        for (size_t f = 0; f < task.features; f++)
            histograms[f] = sums[side] + f * BINS;
        (side ? t->kernels : &kernels_plain)->histogram(&task);
    }
    expect_same_bytes(t, "histograms", sums[1], sums[0], bytes);

    const int sign = one_in(t, 2) ? 1 : -1;
    const gradient_pair *more = new_pairs(t, BINS);
    kernels_plain.add_pairs(sums[0], more, BINS - GAIN_BLOCK, sign);
    t->kernels->add_pairs(sums[1], more, BINS - GAIN_BLOCK, sign);
    expect_same_bytes(t, "sums", sums[1], sums[0], bytes);
}

Test(kernels_trees, histograms) {
    run_trials(check_histogram, 100);
}

static void check_gains(struct trial *t) {
    const size_t count = GAIN_BLOCK * draw(t, 1, 5);
    gradient_pair *sides = new_pairs(t, count);
    const struct gain_rule rule = {draw_pair(t) | 1023, 0.01F, 0.02F, one_in(t, 2) ? 1e-6F : 3,
                                   one_in(t, 2) ? 1 : 300};
    sides[0] = 0;
    sides[count - 1] = rule.total;
    float *expected = new_integers(t, count), *actual = new_copy(t, expected, count);
    kernels_plain.split_gains(expected, sides, count, &rule);
    t->kernels->split_gains(actual, sides, count, &rule);
    for (size_t i = 0; i < count; i++)
        expect_close(t, "gains", actual + i, expected + i, 1, 1e-6F * (10 + fabsf(expected[i])));
}

Test(kernels_trees, gains) {
    run_trials(check_gains, 200);
}

/* Small whole numbers tie often, and the first must win. */
static void check_best_gain(struct trial *t) {
    const size_t count = GAIN_BLOCK * draw(t, 1, 5);
    float *gains = new_integers(t, count), expected = 0, actual = 0;
    const float *noise = new_integers(t, count), scale = one_in(t, 2) ? 0 : 0.5F;
    if (one_in(t, 10))
        memset(gains, 0, count * sizeof *gains);
    const size_t best = kernels_plain.best_gain(&expected, gains, noise, scale, count);
    cr_assert_eq(t->kernels->best_gain(&actual, gains, noise, scale, count), best);
    expect_equal(t, "merit", &actual, &expected, best < count);
}

Test(kernels_trees, best_gain) {
    run_trials(check_best_gain, 200);
}

static void check_leaves(struct trial *t) {
    enum {
        SPLITS_MAX = 12,
        FEATURES = 5
    };
    int32_t features[SPLITS_MAX], parents[SPLITS_MAX], leaves[2][TREE_BLOCK];
    float bounds[SPLITS_MAX][2], *values = new_integers(t, (size_t)FEATURES * TREE_BLOCK);
    const struct tree_splits splits = {features, bounds, one_in(t, 2) ? parents : NULL,
                                       draw(t, 1, SPLITS_MAX)};
    for (size_t i = 0; i < splits.count; i++) {
        features[i] = (int32_t)draw(t, 0, FEATURES - 1);
        parents[i] = (int32_t)draw(t, 0, i);
        bounds[i][0] = (float)draw(t, 0, 4) - 4;
        bounds[i][1] = (float)draw(t, 0, 4) - 1;
        values[draw(t, 0, FEATURES * TREE_BLOCK - 1)] = NAN;
    }
    kernels_plain.tree_leaves(leaves[0], values, &splits);
    t->kernels->tree_leaves(leaves[1], values, &splits);
    expect_same_bytes(t, "leaves", leaves[1], leaves[0], sizeof *leaves);
}

Test(kernels_trees, leaves) {
    run_trials(check_leaves, 200);
}
