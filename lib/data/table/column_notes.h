/* Warnings about how a column's cells were read, once its type is known. Any thread. */
#pragma once

#include "data/table/column_stats.h"
#include "data/table/style.h"
#include "data/table/table.h"

/* Adds to `notes` what holds for every reader of the column. */
void column_notes_add(const struct column_stats *stats, enum cell_type type,
                      const struct column_style *trained, json_t *notes);
/* Adds what is only for a source without a style, whose settings are still open. */
void column_notes_add_for_training(const struct column_stats *stats, enum cell_type type,
                                   json_t *notes);

/* As a table_column's missing_words, or null. A new reference. */
json_t *column_describe_markers(const struct column_stats *stats);
