/* From a column's evidence to its type. Any thread. */
#pragma once

#include "data/table/column_stats.h"
#include "data/table/table.h"

struct type_inference {
    enum cell_type type;
    /* A cell that does not belong among the column's numbers or dates, or NULL. */
    const struct cell_count *stray;
    size_t stray_count, fitting_count;
};

/* `wanted` is CELL_INFERRED or one of its variants, and `version` that of the style. Adds to
 * `notes`, which may be NULL, what a user who left the type open should hear. */
struct type_inference infer_type(const struct column_stats *stats, enum cell_type wanted,
                                 int version, json_t *notes);

/* Adds a note if two of a column's `words`, an array, look like spellings of one. */
void infer_note_near_duplicates(const json_t *texts, json_t *notes);

/* "a number", "a date" and so on. */
const char *cell_type_noun(enum cell_type type);
