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
    const struct table_column *groups; /* the column that it is split by, or NULL */
    struct weighting weighting;
    json_t *warnings; /* the dataset's */
};

/* NULL unless the dataset is a table. */
const struct table_dataset *dataset_table(const struct dataset *dataset);
