/* Warnings about how a column's cells were read, once its type is known. Any thread. */
#pragma once

#include "data/table/column_stats.h"
#include "data/table/style.h"
#include "data/table/table.h"

/* Adds to `notes` the warnings for every request that reads the column. */
void column_notes_add(const struct column_stats *stats, enum cell_type type,
                      const struct column_style *trained, json_t *notes);
/* Adds those that are only for training data, where the user can still change the settings. */
void column_notes_add_for_training(const struct column_stats *stats, enum cell_type type,
                                   json_t *notes);

/* The missing_markers of a struct table_column, or null. A new reference. */
json_t *column_describe_markers(const struct column_stats *stats);
