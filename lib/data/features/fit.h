/* Fits an encoder to a table's training rows. Each function returns a part of the JSON that
 * encoder.h describes. */
#pragma once

#include "data/assets.h"
#include "data/features/split.h"

struct fitting {
    const struct table *table;
    const struct table_column *target;
    const struct row_set *rows;
    const struct table_spec *spec;
    json_t *warnings;                           /* an array, which it appends to */
    const atomic_bool *stop;                    /* may be NULL */
    const struct pretrained_inputs *pretrained; /* or NULL */
};

/* Those of a model that is used as it is, or NULL. */
static inline const struct model_outputs *fitting_outputs(const struct fitting *fitting) {
    return fitting->pretrained ? fitting->pretrained->outputs : NULL;
}

/* Whether the target is to be classified, or else regressed. `pretrained` may be NULL. */
bool fit_choose_task(bool *classifies, const struct table *table, const struct table_column *target,
                     const struct table_spec *spec, const struct pretrained_inputs *pretrained,
                     struct error *error);

/* The classes are those of the whole table, so that no held-out row has an unknown one. With a
 * `separator`, each cell is a list of them. */
json_t *fit_target(const struct fitting *fitting, bool classifies, const char *separator,
                   struct error *error);

json_t *fit_features(const struct fitting *fitting, struct error *error);
/* Fits the features of a table whose spec declares the text column `declared`. */
json_t *fit_text(const struct fitting *fitting, const struct column_spec *declared,
                 struct error *error);

/* The features of the columns that a pretrained model reads as text: those that the spec declares
 * so, or else those that look like text. */
json_t *fit_tokenized_texts(const struct fitting *fitting, struct error *error);

/* The type of feature that a column's cells make. */
enum feature_type fit_type_of(const struct table_column *column);
