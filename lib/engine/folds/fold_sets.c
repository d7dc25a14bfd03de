/* Dividing a training set among folds. */
#include "engine/folds/fold_sets.h"

void fold_sets_place(struct fold_sets *folds, size_t count, size_t rows,
                     struct arena_layout *layout) {
    *folds = (struct fold_sets){.count = count};
    for (size_t fold = 0; fold < count; fold++) {
        folds->sets[fold].rows = arena_place(layout, rows, sizeof(size_t));
        folds->sets[fold].weights = arena_place(layout, rows, sizeof(float));
    }
}

static void fill(struct fold_set *set, size_t fold, const struct engine_step *step,
                 const float *weights) {
    size_t count = 0;
    for (size_t row = 0; row < step->rows; row++)
        if (fold_trains_on(fold, step->fold_of(step->context, row), step->folds_follow_time))
            set->rows[count++] = row;
    set->trained = count;
    for (size_t row = 0; row < step->rows; row++)
        if (step->fold_of(step->context, row) == fold)
            set->rows[count++] = row;
    set->held_out = count - set->trained;
    for (size_t i = 0; weights && i < count; i++)
        set->weights[i] = weights[set->rows[i]];
}

void fold_sets_enter_step(struct fold_sets *folds, const struct engine_step *step) {
    (void)step->draw(step->context);
    const struct step_rows all = step->select(step->context, (struct slice){0, step->rows});
    folds->feed = all.feed;
    for (size_t fold = 0; !folds->is_filled && fold < folds->count; fold++)
        fill(&folds->sets[fold], fold, step, all.weights);
    folds->is_filled = true;
    folds->is_weighted = all.weights != NULL;
}
