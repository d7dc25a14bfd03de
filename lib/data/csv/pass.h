/* One pass over a table's rows. It stores them under a plan, and surveys them, which shows whether
 * the plan was right. One thread at a time. */
#pragma once

#include "data/cache.h"
#include "data/csv/survey.h"

struct column_plan {
    const char *name;
    enum cell_type type;
    bool declared; /* so a cell of another type is an error, and not a reason for a new plan */
    bool wide;
    size_t offset;
};

struct plan {
    struct column_plan *columns;
    size_t column_count, row_bytes;
    bool *second_way; /* by file, then column: how cells that fit both ways are read */
};

/* Rows from this one on are on successive lines, until the next run. */
struct line_run {
    uint64_t row, file, line;
};

struct spellings;

struct pass {
    const struct plan *plan; /* NULL to survey only */
    const struct origin *origin;
    const json_t *missing;
    const atomic_bool *stop;
    size_t row_limit; /* for each file */

    struct survey survey;
    size_t rows;
    uint64_t fingerprint;
    json_t *notes;

    struct cache_draft *draft;
    unsigned char *row;
    struct words *words;
    struct spellings *spellings;
    struct cache_scratch runs;
    size_t run_count;
    struct place last;
};

/* Prepares to store rows, once the plan is set. */
bool pass_start_storing(struct pass *pass, const struct cache *cache, struct error *error);
void pass_done(struct pass *pass);

/* A row is a cell for each column, and then its end. Without a `reading` the text is read. */
bool pass_add_cell(struct pass *pass, size_t column, struct cell cell,
                   const struct reading *reading, const struct place *place, struct error *error);
bool pass_end_row(struct pass *pass, struct place place, struct error *error);

/* A new array of [value, text], ascending; it is empty if there are too many. */
json_t *pass_spellings(const struct pass *pass, size_t column);
