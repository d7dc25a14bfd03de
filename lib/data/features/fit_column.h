/* Fitting one feature. Each function adds its figures to `feature`, or else sets `flaw`. */
#pragma once

#include "data/features/fit.h"

struct column_fit {
    const struct fitting *fitting;
    const struct table_column *column;
    const struct column_spec *declared; /* or NULL */
    /* Over the training rows: how often each category occurs, or for numbers only how often none
     * does.
     */
    size_t *counts;

    json_t *feature;
    const char *flaw;    /* why the column is left out; only if it is not declared */
    const char *suspect; /* what is odd about one that stays */
    bool may_be_text;
};

bool fit_numbers(struct column_fit *fit, struct error *error);
bool fit_categories(struct column_fit *fit, struct error *error);

enum {
    /* With fewer rows, values that never repeat say nothing. */
    ID_ROWS_MIN = 20
};
