/* One pass over a table's rows. It stores them under a plan, and surveys them, which shows whether
 * the plan was right. One thread at a time. */
#pragma once

#include "data/cache.h"
#include "data/table/column_stats.h"

struct column_storage {
    const char *name;
    enum cell_type type;
    bool declared; /* so a cell of another type is an error, and not a reason for a new plan */
    bool wide;
    size_t offset;
    int zone_seconds; /* the offset from UTC of times that have none */
};

struct row_storage {
    struct column_storage *columns;
    size_t column_count, row_bytes;
    bool *second_notation; /* by file, then column: how cells that fit both ways are read */
};

/* Rows from this one on are on successive lines, until the next run. */
struct line_run {
    uint64_t row, file, line;
};

struct spellings;

struct table_scan {
    const struct row_storage *storage; /* NULL to survey only */
    const struct table_origin *origin;
    const struct table_style *style;
    const atomic_bool *stop;
    size_t row_limit; /* for each file */

    struct table_stats table_stats;
    size_t rows;
    uint64_t fingerprint;
    json_t *notes;
    json_t *layout; /* of the first file, as a style has it */

    struct cache_draft *draft;
    unsigned char *row;
    struct categories *categories;
    struct spellings *spellings;
    struct cache_scratch spelling_texts, runs;
    size_t spelling_bytes;
    struct parsed_cell
        *missing_values; /* the user's words for a missing cell that are numbers or dates */
    size_t missing_value_count;
    size_t run_count;
    struct row_place last;
};

/* Prepares to store rows, once the plan is set. */
bool scan_start_storing(struct table_scan *scan, const struct cache *cache, struct error *error);
void scan_done(struct table_scan *scan);

/* A row is a cell for each column, and then its end. Without a `reading` the text is read. */
bool scan_add_cell(struct table_scan *scan, size_t column, struct cell cell,
                   const struct parsed_cell *parsed, const struct row_place *place,
                   struct error *error);
bool scan_end_row(struct table_scan *scan, struct row_place place, struct error *error);

/* Adds a column's distinct values to the draft, ascending, each as a double and then its text with
 * a zero. There are none if it has too many. */
bool scan_write_spellings(const struct table_scan *scan, size_t column, size_t *count,
                          struct error *error);
