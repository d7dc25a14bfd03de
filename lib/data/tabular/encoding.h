/* A table as an encoder sees it. Immutable: any thread may read it. */
#pragma once

#include "data/tabular/encoder.h"

struct encoding;

/* Borrows both. The table has what encoder_request asks for, with or without the target. */
struct encoding *encoding_new(const struct encoder *encoder, const struct table *table,
                              struct error *error);
void encoding_free(struct encoding *encoding);

size_t encoding_memory_bytes(const struct encoding *encoding);

/* out[count, the field's shape] = that field of the table's `rows`. */
void encoding_read(const struct encoding *encoding, size_t field, const size_t *rows, size_t count,
                   float *out);

/* A row's class or number: NaN if it is missing, and -1 for a class that the encoder lacks. */
float encoding_label(const struct encoding *encoding, size_t row);

/* How many rows have more text than the encoder reads. */
size_t encoding_count_cut(const struct encoding *encoding);
