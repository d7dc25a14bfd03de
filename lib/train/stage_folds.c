/* Drawing a stage's folds. On the thread that plans the run. */
#include "train/stage_folds.h"

static bool list_held_out(struct stage_folds *folds, size_t examples, struct error *error) {
    for (size_t fold = 0; fold < folds->count; fold++)
        if (!row_set_init(&folds->held_out[fold], examples, error))
            return false;
    if (!row_set_init(&folds->all_held_out, examples, error))
        return false;
    for (size_t example = 0; example < examples; example++)
        if (folds->of_example[example] != NO_FOLD)
            row_set_toggle(&folds->held_out[folds->of_example[example]], example);
    for (size_t fold = 0; fold < folds->count; fold++) {
        row_set_seal(&folds->held_out[fold]);
        row_set_add_all(&folds->all_held_out, &folds->held_out[fold]);
    }
    row_set_seal(&folds->all_held_out);
    return true;
}

static size_t count_mean_trained(const struct stage_folds *folds, size_t rows) {
    size_t total = folds->count * (rows - folds->all_held_out.count);
    for (size_t fold = 0; fold < folds->count; fold++)
        for (size_t other = 0; other < folds->count; other++)
            total +=
                fold_trains_on(fold, other, folds->follow_time) ? folds->held_out[other].count : 0;
    return total / size_max(folds->count, 1);
}

bool stage_folds_draw(struct stage_folds *folds, size_t count, const struct subset *rows,
                      const char *path, struct error *error) {
    const size_t examples = dataset_examples(rows->dataset);
    if (!arena_init(&folds->memory, examples, "the folds", error))
        return false;
    folds->count = count;
    folds->of_example = folds->memory.base;
    folds->follow_time = dataset_split_rule(rows->dataset) == SPLIT_BY_TIME;
    if (!dataset_draw_folds(rows->dataset, folds->of_example, count, rows->rows, path, error) ||
        !list_held_out(folds, examples, error))
        return false;
    folds->mean_trained = count_mean_trained(folds, rows->count);
    return true;
}

void stage_folds_done(struct stage_folds *folds) {
    for (size_t fold = 0; fold < folds->count; fold++)
        row_set_done(&folds->held_out[fold]);
    row_set_done(&folds->all_held_out);
    arena_done(&folds->memory);
    *folds = (struct stage_folds){0};
}
