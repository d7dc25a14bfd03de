/* The kernels of decision trees. Their sums are integers, and their other arithmetic goes lane by
 * lane without fusing, so every instruction set gives the same bits. */
#include <math.h>

#include "kernels/fast/fast.h"
#include "kernels/prefetch.h"

enum {
    /* The histograms of a pass stay in the first-level cache, and a block's rows in the second. */
    PASS_FEATURES = 8,
    BLOCK_ROWS = 1024,
};

/* A block of a task's rows, gathered once for all of its passes. */
struct row_block {
    const uint8_t *bins[BLOCK_ROWS];
    gradient_pair pairs[BLOCK_ROWS];
    size_t count;
};

INLINE void add_pass(const struct histogram_task *task, const struct row_block *block, size_t first,
                     size_t features) {
    gradient_pair *histograms[PASS_FEATURES];
    size_t columns[PASS_FEATURES];
    UNROLLED
    for (size_t f = 0; f < features; f++) {
        histograms[f] = task->histograms[first + f];
        columns[f] = task->columns[first + f];
    }
    for (size_t i = 0, count = block->count; i < count; i++) {
        const uint8_t *bins = block->bins[i];
        const gradient_pair pair = block->pairs[i];
        UNROLLED
        for (size_t f = 0; f < features; f++)
            histograms[f][bins[columns[f]]] += pair;
    }
}

void fast_histogram(const struct histogram_task *task) {
    const size_t first_byte = task->columns[0];
    const size_t bytes = task->columns[task->features - 1] + 1 - first_byte;
    struct row_block block;
    for (size_t done = 0; done < task->count && !abandon_is_due(); done += BLOCK_ROWS) {
        block.count = size_min(task->count - done, BLOCK_ROWS);
        for (size_t i = 0; i < block.count; i++) {
            const size_t row = task->rows[done + i];
            block.bins[i] = task->bins + row * task->stride;
            block.pairs[i] = task->pairs[row];
            prefetch(block.bins[i] + first_byte, bytes);
        }
        size_t f = 0;
        for (; f + PASS_FEATURES <= task->features; f += PASS_FEATURES)
            add_pass(task, &block, f, PASS_FEATURES);
        for (; f + 3 <= task->features; f += 3)
            add_pass(task, &block, f, 3);
        for (; f < task->features; f++)
            add_pass(task, &block, f, 1);
    }
}

void fast_add_pairs(gradient_pair *sums, const gradient_pair *pairs, size_t count, int sign) {
    typedef int64_t pair_vec __attribute__((vector_size(4 * LANES), aligned(8), may_alias));
    for (size_t i = 0; i < count; i += LANES / 2) {
        const pair_vec more = *(const pair_vec *)(pairs + i);
        *(pair_vec *)(sums + i) += sign < 0 ? -more : more;
    }
}

/* One half of each of LANES pairs: 0 for the hessians, and 1 for the gradients. */
INLINE ivec load_halves(const gradient_pair *pairs, int32_t half) {
    const float *words = (const float *)pairs;
    const ivec lanes = ivec_lanes(), picks = 2 * lanes + half;
    return (ivec)vec_select(lanes < LANES / 2, vec_permute(vec_load(words), picks),
                            vec_permute(vec_load(words + LANES), picks));
}

void fast_split_gains(float *gains, const gradient_pair *sides, size_t count,
                      const struct gain_rule *given) {
    const struct gain_rule rule = *given;
    const int32_t gradient = (int32_t)(rule.total >> 32), hessian = (int32_t)rule.total;
    const float whole = (float)gradient * rule.gradient_unit;
    const float before = whole * whole / ((float)hessian * rule.hessian_unit + rule.l2);
    for (size_t i = 0; i < count; i += LANES) {
        const ivec h = load_halves(sides + i, 0), g = load_halves(sides + i, 1);
        const ivec valid = (h >= rule.min_hessian) & (hessian - h >= rule.min_hessian);
        const vec g0 = __builtin_convertvector(g, vec) * rule.gradient_unit;
        const vec g1 = __builtin_convertvector(gradient - g, vec) * rule.gradient_unit;
        const vec h0 = __builtin_convertvector(h, vec) * rule.hessian_unit + rule.l2;
        const vec h1 = __builtin_convertvector(hessian - h, vec) * rule.hessian_unit + rule.l2;
        const vec after = (g0 * g0 * h1 + g1 * g1 * h0) / (h0 * h1);
        vec_store(gains + i, vec_load(gains + i) + vec_select(valid, after - before, vec_zero()));
    }
}

size_t fast_best_gain(float *merit, const float *gains, const float *noise, float scale,
                      size_t count) {
    vec best = vec_splat(-INFINITY);
    ivec places = ivec_splat((int32_t)count);
    for (size_t i = 0; i < count; i += LANES) {
        const vec gain = vec_load(gains + i);
        const vec own = vec_sqrt(vec_relu(gain)) + scale * vec_load(noise + i);
        const ivec wins = (gain > 0) & (own > best);
        best = vec_select(wins, own, best);
        places = ivec_select(wins, ivec_lanes() + (int32_t)i, places);
    }
    const float greatest = vec_largest(best);
    size_t first = count;
    for (size_t lane = 0; lane < LANES; lane++)
        first = best[lane] == greatest ? size_min(first, (size_t)places[lane]) : first;
    *merit = greatest;
    return first;
}

INLINE void descend(int32_t *leaves, const float *features, const struct tree_splits *splits,
                    bool symmetric) {
    ivec places[TREE_BLOCK / LANES] = {0};
    for (size_t i = 0; i < splits->count; i++) {
        const float *values = features + (size_t)splits->features[i] * TREE_BLOCK;
        UNROLLED
        for (size_t j = 0; j < TREE_BLOCK / LANES; j++) {
            const vec x = vec_load(values + j * LANES);
            const ivec passes = (x > splits->bounds[i][0]) & (x <= splits->bounds[i][1]);
            places[j] = symmetric ? places[j] | (passes & 1 << i)
                                  : ivec_select(passes & (places[j] == splits->leaves[i]),
                                                ivec_splat((int32_t)i + 1), places[j]);
        }
    }
    memcpy(leaves, places, sizeof places);
}

void fast_tree_leaves(int32_t *leaves, const float *features, const struct tree_splits *splits) {
    if (splits->leaves)
        descend(leaves, features, splits, false);
    else
        descend(leaves, features, splits, true);
}
