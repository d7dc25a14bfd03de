/* The inside of an encoding, for encoding.c and encoding_warnings.c. */
#pragma once

#include "base/memory.h"
#include "data/features/encoding.h"

/* A feature or the target, with the table's column for it. */
struct binding {
    const struct table_column *column;
    size_t offset; /* in the arena, of ids[the column's categories, the feature's slots] */
    /* Whether some category or item is not in the vocabulary, and some list is longer than the
     * slots.
     */
    bool has_unknown, has_cut;
};

struct encoding {
    const struct encoder *encoder;
    const struct table *table;
    struct binding *features, target; /* the latter without a column if the table has none */
    struct arena arena;
};

static inline int32_t *binding_ids(const struct encoding *encoding, const struct binding *binding) {
    return (int32_t *)(encoding->arena.base + binding->offset);
}
