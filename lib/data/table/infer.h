/* From a column's evidence to its type. Any thread. */
#pragma once

#include "data/table/column_stats.h"

struct inference {
    enum cell_type type;
    /* A cell that does not belong among the column's numbers or dates, or NULL. */
    const struct census *stray;
    size_t stray_count, fitting_count;
};

/* `wanted` is CELL_INFERRED or one of its variants, and `version` that of the style. Adds to
 * `notes`, which may be NULL, what a user who left the type open should hear. */
struct inference infer_type(const struct evidence *evidence, enum cell_type wanted, int version,
                            json_t *notes);

/* Adds a note if two of a column's `words`, an array, look like spellings of one. */
void infer_note_twins(const json_t *words, json_t *notes);

/* "a number", "a date" and so on. */
const char *cell_type_noun(enum cell_type type);
