/* The folds of a cross-validation. Each fold holds out some rows, and has a model that is trained
 * on the others. If the folds follow time, it is trained only on earlier ones. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    FOLDS_MAX = 20,
    NO_FOLD = 255, /* of a row that every model trains on */
};

/* Whether the model of `fold` trains on a row that is held out in `row_fold`. */
static inline bool fold_trains_on(size_t fold, size_t row_fold, bool follows_time) {
    return row_fold == NO_FOLD || (follows_time ? row_fold < fold : row_fold != fold);
}
