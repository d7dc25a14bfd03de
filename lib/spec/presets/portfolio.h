/* The members of the ensemble that the preset `auto` trains on a table. */
#pragma once

#include "spec/preset.h"

enum effort {
    EFFORT_QUICK,
    EFFORT_NORMAL,
    EFFORT_THOROUGH,
};

/* The list for `model.ensemble.members`, as a new reference. It depends on the table's shape alone.
 */
json_t *portfolio_for(const struct draft *draft, enum effort effort, size_t folds);
