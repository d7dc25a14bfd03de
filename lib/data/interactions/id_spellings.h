/* Treats 7 and 7.0 as one id. Tools such as pandas write the id 7 as 7.0 once its column has a
 * missing value, so a log that was joined from several exports may have both. Any thread. */
#pragma once

#include "base/memory.h"
#include "data/table/table.h"

/* A hash of the id, which both of its spellings have. */
uint64_t id_hash(const char *spelling);

/* Makes `codes` an array of uint32_t: for each category of the column, the first that is the same
 * id. It needs arena_done even if this fails. */
bool id_spellings_merge(struct arena *codes, const struct table *table,
                        const struct table_column *column, struct error *error);
