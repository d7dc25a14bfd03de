/* Fits one feature, for fit_features.c. Each function adds the fitted values to `feature`, or else
 * sets `flaw`. */
#pragma once

#include "data/features/fit.h"

struct column_fit {
    const struct fitting *fitting;
    const struct table_column *column;
    const struct column_spec *declared; /* or NULL */
    /* Counts over the training rows: one for each category, or for a column of numbers a single
     * count of its missing cells. */
    size_t *counts;

    json_t *feature;
    const char *flaw;    /* why the column is left out; only if it is not declared */
    const char *suspect; /* what is suspicious about a column that is kept */
    bool may_be_text;
};

bool fit_numbers(struct column_fit *fit, struct error *error);
bool fit_categories(struct column_fit *fit, struct error *error);
void fit_ngrams(struct column_fit *fit);

/* The mean over the column's distinct cells, or 0 if it is constant. */
double fit_words_per_cell(const struct table *table, const struct table_column *column);

enum {
    /* With fewer rows, values that never repeat are no evidence of an id column. */
    ID_ROWS_MIN = 20
};
