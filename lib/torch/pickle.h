/* Reads Python's pickles, of protocols 2 to 5, as data. Nothing is imported or called. */
#pragma once

#include "torch/cursor.h"
#include "torch/value.h"

/* The values of the pickles of one file. It starts zeroed. */
struct pickle {
    /* Every VALUE_GLOBAL and every VALUE_PERSISTENT that was made, as two lists. */
    struct pickle_value globals, persistents;

    /* Private. */
    struct value_block *blocks;
    size_t block_count;
};

/* Reads the pickle at the cursor, and leaves the cursor after it. The result belongs to `pickle`.
 * One that is malformed is ERROR_CORRUPT, and one that is beyond a limit is ERROR_UNSUPPORTED. */
const struct pickle_value *pickle_load(struct pickle *pickle, struct cursor *cursor,
                                       struct error *error);
void pickle_done(struct pickle *pickle);
