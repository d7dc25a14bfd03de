/* The private members of struct encoding, shared by encoding.c and encoding_warnings.c. */
#pragma once

#include "base/memory.h"
#include "data/features/encoding.h"
#include "data/features/token_rows.h"

/* A feature or the target, with the table's column for it. */
struct binding {
    const struct table_column *column;
    size_t offset; /* in the arena, of ids[categories of the column, slots of the feature] */
    /* Whether any category or item is missing from the vocabulary, and whether any list has more
     * items than the feature has slots. */
    bool has_unknown, has_cut;
};

struct encoding {
    const struct encoder *encoder;
    const struct table *table;
    struct binding *features, target; /* the latter without a column if the table has none */
    struct arena arena;
    struct token_rows tokens; /* zeroed unless the encoder is tokenized */
    bool is_of_part;          /* it borrows its bindings and their arena */
};

static inline int32_t *binding_ids(const struct encoding *encoding, const struct binding *binding) {
    return (int32_t *)(encoding->arena.base + binding->offset);
}
