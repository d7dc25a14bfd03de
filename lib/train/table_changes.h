/* Telling what a table has that the encoder, which was fitted on another, cannot pass on. */
#pragma once

#include "data/features/table_dataset.h"
#include "train/dataset_registry.h"

/* The names of all its columns, as a new array. */
json_t *table_changes_list_columns(const struct table_dataset *labelled);

/* Warns of new columns, and of those that the spec wants read otherwise than they are. `earlier`
 * lists the columns of the table that the encoder was fitted on, and may be NULL. */
void table_changes_warn_of_columns(const struct dataset_registry *datasets,
                                   const struct data_spec *data,
                                   const struct table_dataset *labelled, const json_t *earlier);

/* Warns of its new categories, and of the classes that it lacks. */
void table_changes_warn_of_values(const struct dataset_registry *datasets,
                                  const struct data_spec *data,
                                  const struct table_dataset *labelled);
