/* An encoding binds an encoder to a table, and reads the table's rows as a model's fields. It is
 * immutable, so any thread may read it. */
#pragma once

#include "base/feed.h"
#include "data/features/encoder.h"

struct encoding;

/* Borrows both. The table has what encoder_request asks for, with or without the target. `stop`
 * may be NULL. */
struct encoding *encoding_open(const struct encoder *encoder, const struct table *table,
                               const atomic_bool *stop, struct error *error);
/* The same without tokenizing any text, so its rows are read only through its parts. */
struct encoding *encoding_open_for_parts(const struct encoder *encoder, const struct table *table,
                                         const atomic_bool *stop, struct error *error);
/* For a part of the table of `whole`, whose categories it need not look up again. Borrows both. */
struct encoding *encoding_of_part(const struct encoding *whole, const struct table *part,
                                  const atomic_bool *stop, struct error *error);
void encoding_close(struct encoding *encoding);

const struct encoder *encoding_encoder(const struct encoding *encoding);
size_t encoding_memory_bytes(const struct encoding *encoding);

/* The mean number of tokens in a row, or 0 unless the encoder is tokenized. */
double encoding_mean_length(const struct encoding *encoding);

/* Writes one field of the table's `rows`, as a feed does. */
void encoding_read(const struct encoding *encoding, size_t field, const size_t *rows, size_t count,
                   struct field_values out);

/* A row's class, or its number less target_offset. NaN if it is missing, and -1 for a class that
 * the encoder lacks. A list of labels gives a number that only equal lists share, or -1 likewise.
 */
float encoding_label(const struct encoding *encoding, size_t row);

/* Appends warnings to the array `warnings` about unknown categories, lists and texts that are
 * truncated, numbers that are too large, and outliers of the target. In the table that the encoder
 * was fitted on, a category is unknown only because it is rare, so that draws no warning. */
void encoding_warn(const struct encoding *encoding, bool is_own_table, json_t *warnings);
/* The one of those about texts with too many tokens, for `count` rows of which `first` is one. */
void encoding_warn_of_truncation(const struct encoding *encoding, size_t count, const char *first,
                                 json_t *warnings);
