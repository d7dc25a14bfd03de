/* Reading the training rows into a booster, a block of them at a time on the team. */
#include <string.h>

#include "base/abandon.h"
#include "base/random.h"
#include "trees/booster.h"

static size_t block_count(size_t rows) {
    return size_div_up(rows, TREE_BLOCK);
}

static void read_labels(void *context, size_t block, size_t thread) {
    (void)thread;
    const struct booster *booster = context;
    const size_t first = block * TREE_BLOCK,
                 count = size_min(booster->set.rows - first, TREE_BLOCK);
    float *labels = booster->set.labels + first;
    feed_read_numbers(booster->set.feed, FIELD_LABELS, first, count, labels);
    for (size_t i = 0; i < count; i++)
        labels[i] = (labels[i] - booster->model->center) / booster->model->spread;
}

/* Returns the features of some training rows, with their ordered statistics. */
static const float *read_features(const struct booster *booster, const size_t *rows, size_t count,
                                  size_t thread) {
    const struct tree_features *features = &booster->model->features;
    const struct feature_block *block = &booster->blocks[thread];
    struct chosen_rows chosen = {booster->set.feed, rows};
    const struct feed feed = feed_of_rows(&chosen);
    tree_features_read(features, block, &feed, 0, count, NULL);
    for (size_t i = 0; i < tree_features_statistics(features); i++) {
        const float *ordered = booster->statistics.ordered + i * booster->statistics.rows;
        float *out = block->values + (features->plain_count + i) * TREE_BLOCK;
        for (size_t j = 0; j < count; j++)
            out[j] = ordered[rows[j]];
    }
    return block->values;
}

static size_t sampled_rows(const struct booster *booster) {
    return size_min(booster->set.rows, booster->binned.sample_rows);
}

/* The sample has a random row of each of as many equal parts of the set. */
static void read_sample(void *context, size_t block, size_t thread) {
    const struct booster *booster = context;
    const struct binned_rows *binned = &booster->binned;
    const size_t first = block * TREE_BLOCK, sampled = sampled_rows(booster);
    const size_t count = size_min(sampled - first, TREE_BLOCK);
    if (abandon_is_due())
        return;
    size_t rows[TREE_BLOCK];
    for (size_t i = 0; i < count; i++) {
        const size_t begin = (first + i) * booster->set.rows / sampled;
        const size_t end = (first + i + 1) * booster->set.rows / sampled;
        rows[i] = begin + random_bits(RANDOM_TREES, begin) % (end - begin);
    }
    const float *values = read_features(booster, rows, count, thread);
    for (size_t f = 0; f < binned->features; f++)
        memcpy(binned->sample + f * binned->sample_rows + first, values + f * TREE_BLOCK,
               count * sizeof *values);
}

/* A test of bins passes the same rows as its test of values, so a resumed run gets the very scores
 * that the rounds had added up. */
static void read_rows(void *context, size_t block, size_t thread) {
    const struct booster *booster = context;
    const struct forest *forest = &booster->model->forest;
    const size_t first = block * TREE_BLOCK,
                 count = size_min(booster->set.rows - first, TREE_BLOCK);
    if (abandon_is_due())
        return;
    size_t rows[TREE_BLOCK];
    for (size_t i = 0; i < count; i++)
        rows[i] = first + i;
    const float *values = read_features(booster, rows, count, thread);
    binned_rows_store(&booster->binned, values, first, count);
    forest_score(forest, booster->scores + first * forest->outputs, values, count, 0,
                 booster->grower.kernels);
}

void booster_load(struct booster *booster, const struct feed *feed, const float *weights,
                  size_t rows, uint64_t stream, struct team *team) {
    struct tree_model *model = booster->model;
    struct training_set *set = &booster->set;
    set->rows = rows;
    set->feed = feed;
    for (size_t row = 0; row < rows; row++)
        set->weights[row] = weights ? weights[row] : 1;
    team_run(team, block_count(rows), read_labels, booster);
    if (model->forest.count == 0)
        objective_fit_constant(model->forest.bias, &model->objective, set->labels, set->weights,
                               rows, (struct residual *)booster->derivatives);
    statistics_fit(&booster->statistics, model->statistics, set, stream, team);
    team_run(team, block_count(sampled_rows(booster)), read_sample, booster);
    binned_rows_cut(&booster->binned, &model->features, sampled_rows(booster), model->settings.bins,
                    team);
    team_run(team, block_count(rows), read_rows, booster);
    set->feed = NULL;
    set->rows = abandon_has_begun() ? 0 : rows;
}
