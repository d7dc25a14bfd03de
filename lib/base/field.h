/* The named parts of every example, as data delivers them and a model reads them. All are float32,
 * ids too. */
#pragma once

#include "base/shape.h"

enum {
    FIELD_INPUTS,
    FIELD_LABELS,     /* one of a single element has rank 0 */
    FIELD_CATEGORIES, /* a table's ids; empty for other data */
    FIELD_COUNT,
};

enum {
    IDS_MAX = 1 << 24, /* as many as float32 tells apart */
    NO_ID = -1,
};

/* Some adjacent ids of an example: at least one below `ids`, then NO_ID to fill its `slots`. Id 0
 * stands for all that is unknown. */
struct id_column {
    const char *name; /* of the table's column, which may have several */
    size_t ids, slots;
};

struct field {
    const char *name;
    enum dtype dtype;
    struct shape shape; /* of one example */

    /* Unless 0, it holds ids below this, or NO_ID where there is none: tokens, or classes. */
    size_t ids;
    const struct id_column *columns; /* of the categories */
    size_t column_count;
    /* Of labels that a model should learn as center + spread * its output. Both 0 otherwise. */
    float center, spread;
};

static inline struct field field_of(size_t index, struct shape shape) {
    static const char *const names[] = {"inputs", "labels", "categories"};
    return (struct field){names[index], DTYPE_F32, shape};
}

static inline struct field field_without_categories(void) {
    return field_of(FIELD_CATEGORIES, (struct shape){1, {0}});
}
