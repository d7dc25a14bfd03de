/* Infers the type of a column from its statistics, where neither the request nor the file gives
 * one. convert.c calls it after each scan. Any thread. */
#pragma once

#include "data/table/column_stats.h"
#include "data/table/table.h"

struct type_inference {
    enum cell_type type;
    /* The first of a few cells that seem to be mistakes among the numbers or dates, or NULL. */
    const struct cell_count *stray;
    size_t stray_count, fitting_count; /* those cells, and the numbers or dates */
};

/* `wanted` is CELL_INFERRED or one of its variants, and `version` that of the style. Adds to
 * `notes`, which may be NULL, the warnings for a user who left the type open. */
struct type_inference infer_type(const struct column_stats *stats, enum cell_type wanted,
                                 int version, json_t *notes);

/* Adds a note if two of an array of categories look like spellings of the same one. */
void infer_note_near_duplicates(const json_t *texts, json_t *notes);

/* "a number", "a date" and so on. */
const char *cell_type_noun(enum cell_type type);
