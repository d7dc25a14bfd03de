/* Warnings about a table whose encoder was fitted on another one, as in a warm start or a later
 * stage. The model keeps its inputs and its classes, so some of what is new goes unused. */
#pragma once

#include "data/features/table_dataset.h"

/* As dataset_warn_of_drift. */
void table_changes_warn(const struct dataset *dataset, const struct drift_check *check,
                        json_t *warnings);
