/* A table made ready for a model: split, encoded and weighted. The dataset of a `csv` source. */
#pragma once

#include "data/dataset.h"
#include "data/features/split.h"
#include "data/features/weighting.h"

struct table_dataset {
    struct table *table;
    const struct encoder *encoder;
    struct encoding *encoding;
    struct split split;
    struct weighting weighting;
    json_t *warnings; /* the dataset's */
};

/* NULL unless the dataset is a table. */
const struct table_dataset *dataset_table(const struct dataset *dataset);

/* `source` may be NULL. */
bool source_is_table(const struct source *source);

/* A new array. `style` and `stop` are as in a table_request. */
json_t *source_column_names(const struct source *source, const struct opener *opener,
                            const json_t *style, const atomic_bool *stop, struct error *error);
