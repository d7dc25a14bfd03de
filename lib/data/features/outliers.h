/* Finds placeholders and typos among the values of a numeric target. Any thread. */
#pragma once

#include "data/table/table.h"

/* Appends a warning if a few rows, far from all others, make up nearly all of the variance. */
void outliers_warn(const struct table *table, const struct table_column *target, json_t *warnings);
