/* How much each training row counts: its own weight times its class's, scaled to a mean of 1. */
#pragma once

#include "data/features/encoding.h"
#include "data/features/table_spec.h"
#include "data/row_set.h"

struct weighting {
    const struct table *table;
    const struct encoding *encoding;
    const struct table_column *column; /* or NULL */
    double *of_class;                  /* or NULL */
    double scale;                      /* 0 if all rows count the same */
};

/* Borrows the table and the encoding. Needs weighting_done even if it fails. */
bool weighting_init(struct weighting *weighting, const struct table *table,
                    const struct encoder *encoder, const struct encoding *encoding,
                    const struct row_set *rows, const struct table_spec *spec, struct error *error);
/* The same for a file that is only evaluated on. Its rows have their classes' weights, unscaled. */
bool weighting_init_for_scoring(struct weighting *weighting, const struct encoder *encoder,
                                const struct encoding *encoding, const struct row_set *rows,
                                const struct table_spec *spec, struct error *error);
void weighting_done(struct weighting *weighting);

double weighting_of(const struct weighting *weighting, size_t row);
