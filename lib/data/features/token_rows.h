/* The tokens of a table's rows, as a pretrained model reads them. One text column is a single text.
 * With more, the first is the first text of a pair, and the others, joined by spaces, are its
 * second. They are immutable once made, so any thread may read them. */
#pragma once

#include "base/feed.h"
#include "base/memory.h"
#include "data/features/encoder.h"

struct token_rows {
    size_t count;                      /* of tokens, in all rows */
    size_t truncated, first_truncated; /* rows */

    /* The rest is private. */
    struct arena starts, tokens;
};

/* The table has the encoder's text columns. `rows` starts zeroed, and needs token_rows_done even if
 * this fails. `stop` may be NULL. */
bool token_rows_init(struct token_rows *rows, const struct encoder *encoder,
                     const struct table *table, const atomic_bool *stop, struct error *error);
void token_rows_done(struct token_rows *rows);

size_t token_rows_memory_bytes(const struct token_rows *rows);

/* Writes FIELD_INPUTS or FIELD_TOKEN_TYPES of the rows `indices`, as a feed does. */
void token_rows_read(const struct token_rows *rows, size_t field, const size_t *indices,
                     size_t count, struct field_values out);

/* Stored models depend on these values. */
uint64_t token_rows_hash(const struct token_rows *rows, size_t row);
