/* What a dry run reports about a table. Every returned value is a new reference. */
#pragma once

#include "data/features/table_dataset.h"

/* Returns a warning for each feature that by itself almost determines the target. */
json_t *report_leaks(const struct dataset *dataset);

/* As dataset_describe_rows. */
json_t *report_describe_rows(const struct dataset *dataset, const struct row_set *rows,
                             bool with_columns);

/* Appends a warning that suggests `time_column` if rows with a date are held out at random. */
void report_random_split(const struct table_dataset *data, const struct table_spec *spec,
                         json_t *warnings);
