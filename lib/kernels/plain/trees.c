/* The plain kernels of decision trees. */
#include <math.h>

#include "kernels/plain/plain.h"

void plain_histogram(const struct histogram_task *task) {
    for (size_t i = 0; i < task->count; i++) {
        const size_t row = task->rows[i];
        for (size_t f = 0; f < task->features; f++)
            task->histograms[f][task->bins[row * task->stride + task->columns[f]]] +=
                task->pairs[row];
    }
}

void plain_add_pairs(gradient_pair *sums, const gradient_pair *pairs, size_t count, int sign) {
    for (size_t i = 0; i < count; i++)
        sums[i] += sign * pairs[i];
}

static double score_of(gradient_pair pair, const struct gain_rule *rule) {
    const double gradient = (double)(pair >> 32) * rule->gradient_unit;
    return gradient * gradient / ((double)(int32_t)pair * rule->hessian_unit + rule->l2);
}

void plain_split_gains(float *gains, const gradient_pair *sides, size_t count,
                       const struct gain_rule *rule) {
    for (size_t i = 0; i < count; i++) {
        const gradient_pair one = sides[i], other = rule->total - one;
        if ((int32_t)one >= rule->min_hessian && (int32_t)other >= rule->min_hessian)
            gains[i] +=
                (float)(score_of(one, rule) + score_of(other, rule) - score_of(rule->total, rule));
    }
}

size_t plain_best_gain(float *merit, const float *gains, const float *noise, float scale,
                       size_t count) {
    size_t best = count;
    for (size_t i = 0; i < count; i++) {
        const float own = gains[i] > 0 ? sqrtf(gains[i]) + scale * noise[i] : NAN;
        if (!isnan(own) && (best == count || own > *merit)) {
            best = i;
            *merit = own;
        }
    }
    return best;
}

void plain_tree_leaves(int32_t *leaves, const float *features, const struct tree_splits *splits) {
    for (size_t row = 0; row < TREE_BLOCK; row++) {
        leaves[row] = 0;
        for (size_t i = 0; i < splits->count; i++) {
            const float x = features[(size_t)splits->features[i] * TREE_BLOCK + row];
            if (!(x > splits->bounds[i][0] && x <= splits->bounds[i][1]))
                continue;
            if (!splits->leaves)
                leaves[row] += 1 << i;
            else if (leaves[row] == splits->leaves[i])
                leaves[row] = (int32_t)i + 1;
        }
    }
}
