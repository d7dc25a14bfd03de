/* The dataset of a table source, such as `csv`: a table that is split, encoded and weighted. */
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
    const struct table_column *times;  /* likewise */
    struct weighting weighting;
    json_t *warnings; /* the dataset's */
};

/* The state of a dataset that is a table, for the table format's own operations. */
const struct table_dataset *dataset_table(const struct dataset *dataset);
