/* Parquet has no type for durations. Arrow's writers store them as plain integers, and give their
 * unit only in a schema of their own, among the file's metadata. Any thread. */
#pragma once

#include "data/parquet/schema.h"

#define ARROW_SCHEMA_KEY "ARROW:schema"

/* Marks the columns that it calls durations. It ignores what it cannot understand. */
void arrow_schema_mark_durations(struct parquet_column *columns, size_t count,
                                 struct byte_cursor base64);
