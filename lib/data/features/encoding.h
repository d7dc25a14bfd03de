/* A table as an encoder sees it. Immutable: any thread may read it. */
#pragma once

#include "base/feed.h"
#include "data/features/encoder.h"

struct encoding;

/* Borrows both. The table has what encoder_request asks for, with or without the target. `stop`
 * may be NULL. */
struct encoding *encoding_open(const struct encoder *encoder, const struct table *table,
                               const atomic_bool *stop, struct error *error);
void encoding_close(struct encoding *encoding);

size_t encoding_memory_bytes(const struct encoding *encoding);

/* Writes one field of the table's `rows`, as a feed does. */
void encoding_read(const struct encoding *encoding, size_t field, const size_t *rows, size_t count,
                   struct field_values out);

/* A row's class, or its number less target_offset. NaN if it is missing, and -1 for a class that
 * the encoder lacks. */
float encoding_label(const struct encoding *encoding, size_t row);

/* Appends to the array `warnings` what the table's owner should know: unknown categories, lists and
 * texts that are cut short, numbers that are too large, and outliers of the target. Categories of
 * the encoder's own table, which it was fitted on, are unknown only for being rare, and go untold.
 */
void encoding_warn(const struct encoding *encoding, bool is_own_table, json_t *warnings);
