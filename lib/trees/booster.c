/* A round of boosting. The splits are chosen on the sampled rows and rounded gradients, and the
 * leaves' values on all rows and the gradients as they are. A leaf's rows are summed in order by
 * one thread. */
#include "trees/booster.h"

#include <math.h>
#include <string.h>

#include "base/abandon.h"
#include "base/random.h"

enum {
    SHARED_ROWS_MIN = 8192 /* the leaves of fewer rows are fitted by one thread */
};

/* Newton's method has no bound on its step for a logit that is confidently wrong. */
static const double logit_step_max = 10;

void booster_place(struct booster *booster, struct tree_model *model, size_t rows, size_t threads,
                   struct arena_layout *layout) {
    const struct tree_features *features = &model->features;
    const size_t outputs = model->forest.outputs;
    *booster = (struct booster){model};
    booster->set.labels = arena_place(layout, rows, sizeof(float));
    booster->set.weights = arena_place(layout, rows, sizeof(float));
    booster->scores = arena_place(layout, size_mul(rows, outputs), sizeof(float));
    statistics_place(&booster->statistics, features, rows, layout);
    binned_rows_place(&booster->binned, features, rows, threads, layout);
    grower_place(&booster->grower, &model->settings, &booster->binned, features,
                 size_min(outputs, CHANNELS_MAX), threads, layout);
    gradients_place(booster, layout);
    booster->blocks = feature_blocks_place(features, threads, layout);
    booster->scratch = arena_place(layout, threads, booster_scratch_size(booster) * sizeof(double));
}

void booster_grow(struct booster *booster, uint64_t stream, struct team *team) {
    const struct forest *forest = &booster->model->forest;
    const struct tree_splits splits = forest_splits(forest, forest->count);
    gradients_prepare(booster, random_bits(stream, 0), team);
    if (!abandon_has_begun())
        grower_grow(&booster->grower, &splits, booster->set.rows, random_bits(stream, 1), team);
}

static void add_derivatives(const struct booster *booster, double *sums, struct slice slice) {
    const size_t outputs = booster->model->forest.outputs;
    const uint32_t *rows = booster->grower.groups.order + slice.first;
    if (outputs == 1) {
        double gradient = 0, hessian = 0;
        for (size_t i = 0; i < slice.count; i++) {
            gradient += booster->derivatives[rows[i]].gradient;
            hessian += booster->derivatives[rows[i]].hessian;
        }
        sums[0] += gradient;
        sums[1] += hessian;
        return;
    }
    for (size_t i = 0; i < slice.count; i++) {
        const struct derivatives *own = booster->derivatives + rows[i] * outputs;
        for (size_t k = 0; k < outputs; k++) {
            sums[2 * k] += own[k].gradient;
            sums[2 * k + 1] += own[k].hessian;
        }
    }
}

static void take_newton_step(const struct booster *booster, float *values,
                             const struct growing_leaf *leaf, size_t thread) {
    const struct tree_model *model = booster->model;
    const double limit = model->objective.type->has_logits ? logit_step_max : INFINITY;
    double *sums = booster->scratch + thread * booster_scratch_size(booster);
    memset(sums, 0, 2 * model->forest.outputs * sizeof *sums);
    add_derivatives(booster, sums, leaf->sampled);
    add_derivatives(booster, sums, leaf->others);
    for (size_t k = 0; k < model->forest.outputs; k++) {
        const double step = -sums[2 * k] / (sums[2 * k + 1] + fmax(model->settings.l2, L2_MIN));
        values[k] = (float)(model->settings.learning_rate * fmin(fmax(step, -limit), limit));
    }
}

/* The derivatives are not needed for such a loss, so the residuals take their place. The leaves lie
 * in the order of the rows' groups, by the sum of their two offsets there. */
static void minimise(const struct booster *booster, float *value, const struct growing_leaf *leaf) {
    const struct tree_model *model = booster->model;
    const struct growing_leaf *first = booster->grower.leaves;
    const size_t offset = leaf->sampled.first + leaf->others.first - first->others.first;
    struct residual *residuals = (struct residual *)booster->derivatives + offset;
    const struct slice slices[] = {leaf->sampled, leaf->others};
    size_t count = 0;
    double weight = 0;
    for (size_t part = 0; part < COUNT_OF(slices); part++) {
        for (size_t i = 0; i < slices[part].count; i++) {
            const size_t row = booster->grower.groups.order[slices[part].first + i];
            residuals[count++] = (struct residual){booster->set.labels[row] - booster->scores[row],
                                                   booster->set.weights[row]};
            weight += booster->set.weights[row];
        }
    }
    const double best = model->objective.type->minimise(residuals, count, &model->objective);
    const double shrinkage = weight / (weight + fmax(model->settings.l2, L2_MIN));
    *value = (float)(model->settings.learning_rate * shrinkage * best);
}

static void add_to_scores(const struct booster *booster, const float *restrict values,
                          struct slice slice) {
    const size_t outputs = booster->model->forest.outputs;
    const uint32_t *rows = booster->grower.groups.order + slice.first;
    float *restrict scores = booster->scores;
    for (size_t i = 0; outputs == 1 && i < slice.count; i++)
        scores[rows[i]] += *values;
    for (size_t i = 0; outputs > 1 && i < slice.count; i++)
        for (size_t k = 0; k < outputs; k++)
            scores[rows[i] * outputs + k] += values[k];
}

static float *leaf_values(const struct booster *booster, size_t leaf) {
    const struct forest *forest = &booster->model->forest;
    return forest_values(forest, forest->count) + leaf * forest->outputs;
}

static void fit_leaf(void *context, size_t index, size_t thread) {
    const struct booster *booster = context;
    const struct growing_leaf *leaf = &booster->grower.leaves[index];
    float *values = leaf_values(booster, index);
    if (booster->model->objective.type->minimise)
        minimise(booster, values, leaf);
    else
        take_newton_step(booster, values, leaf, thread);
    add_to_scores(booster, values, leaf->sampled);
    add_to_scores(booster, values, leaf->others);
}

void booster_commit(struct booster *booster, struct team *team) {
    struct forest *forest = &booster->model->forest;
    memset(leaf_values(booster, 0), 0, forest->leaf_count * forest->outputs * sizeof(float));
    team_run_on(team, booster->set.rows < SHARED_ROWS_MIN ? 1 : TEAM_MAX,
                booster->grower.leaf_count, fit_leaf, booster);
    forest->count++;
}
