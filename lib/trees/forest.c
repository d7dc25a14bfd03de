/* The arrays of a forest, and its scores. Any number of threads may score at once. */
#include "trees/forest.h"

#include <string.h>

#include "base/abandon.h"

void forest_init(struct forest *forest, const struct tree_settings *settings, size_t outputs) {
    *forest = (struct forest){
        .split_count = tree_split_count(settings),
        .leaf_count = tree_leaf_count(settings),
        .outputs = outputs,
        .symmetric = settings->growth == GROWTH_SYMMETRIC,
        .capacity = settings->rounds,
    };
}

void forest_place(struct forest *forest, struct arena_layout *layout) {
    const size_t splits = forest->capacity * forest->split_count;
    forest->bias = arena_place(layout, forest->outputs, sizeof(float));
    forest->features = arena_place(layout, splits, sizeof *forest->features);
    forest->bounds = arena_place(layout, splits, sizeof *forest->bounds);
    forest->leaves = forest->symmetric ? NULL : arena_place(layout, splits, sizeof(int32_t));
    forest->values =
        arena_place(layout, forest->capacity * forest->leaf_count, forest->outputs * sizeof(float));
}

static void add_leaves(float *restrict scores, const float *values, const int32_t *leaves,
                       size_t rows, size_t outputs) {
    for (size_t row = 0; outputs == 1 && row < rows; row++)
        scores[row] += values[leaves[row]];
    for (size_t row = 0; outputs > 1 && row < rows; row++)
        for (size_t k = 0; k < outputs; k++)
            scores[row * outputs + k] += values[(size_t)leaves[row] * outputs + k];
}

void forest_score(const struct forest *forest, float *scores, const float *features, size_t rows,
                  size_t first_tree, const struct kernels *kernels) {
    for (size_t row = 0; first_tree == 0 && row < rows; row++)
        memcpy(scores + row * forest->outputs, forest->bias, forest->outputs * sizeof(float));
    for (size_t tree = first_tree; tree < forest->count && !abandon_is_due(); tree++) {
        int32_t leaves[TREE_BLOCK];
        const struct tree_splits splits = forest_splits(forest, tree);
        kernels->tree_leaves(leaves, features, &splits);
        add_leaves(scores, forest_values(forest, tree), leaves, rows, forest->outputs);
    }
}

bool forest_check(const struct forest *forest, size_t feature_count, struct error *error) {
    for (size_t i = 0; i < forest->count * forest->split_count; i++) {
        const size_t tree = i / forest->split_count;
        if ((size_t)forest->features[i] >= feature_count)
            return fail(error, ERROR_CORRUPT, "tree %zu reads feature %d, but the data has %zu",
                        tree, forest->features[i], feature_count);
        if (forest->leaves && (size_t)forest->leaves[i] > i % forest->split_count)
            return fail(error, ERROR_CORRUPT, "tree %zu splits leaf %d before it has one", tree,
                        forest->leaves[i]);
    }
    return true;
}
