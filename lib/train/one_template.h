/* A run has one chat template. It is stored with the weights, and any source of a resumed run takes
 * it for its default. Any thread. */
#pragma once

#include "train/dataset_registry.h"

/* Checks that all the sources of conversations have the same. */
bool one_template_check(const struct dataset_registry *datasets, struct error *error);

/* Checks that `dataset` would give the model the one that is `stored`, which may be NULL. */
bool one_template_check_kept(const struct dataset *dataset, const struct preprocessor *stored,
                             struct error *error);
