/* One scan reads the rows of all of a table's files and gathers their statistics. If it is told how
 * to store each column, it also writes the rows into a draft for the cache, and the statistics then
 * show whether that storage was right. convert.c runs the scans. One thread at a time. */
#pragma once

#include "data/cache.h"
#include "data/table/stored.h"
#include "data/table/table_stats.h"

struct column_storage {
    const char *name;
    enum cell_type type;
    /* The request or the file gave the type, so a cell of another type is an error. In an inferred
     * column, it is a reason to infer the type again. */
    bool declared;
    bool wide;        /* a double, and not a float */
    size_t offset;    /* in a row */
    int zone_seconds; /* the offset from UTC of times that have none */
};

struct row_storage {
    struct column_storage *columns;
    size_t column_count, row_bytes;
    bool *second_notation; /* by file, then column: how cells that fit both notations are read */
};

/* What a scan is to do. It borrows everything. The arrays have an item for each name. */
struct scan_setup {
    const struct table_input *input;
    const json_t *names; /* of the table's columns, which are those of its first file */
    const struct column_want *wants;
    const struct column_style *trained; /* how the model's training data was read */
    const struct row_storage *storage;  /* NULL to gather statistics only */
    const struct cache *cache;
    size_t row_limit; /* for each file */
};

struct table_scan {
    struct scan_setup setup;

    /* The results. */
    struct table_stats stats;
    size_t rows;
    uint64_t fingerprint;
    json_t *notes; /* the reader's */

    /* The results of storing. */
    struct cache_draft *draft; /* holds the rows */
    struct categories *categories;
    struct cache_scratch runs; /* an array of struct line_run */
    size_t run_count;

    /* Private to scan.c. */
    unsigned char *row;
    struct cell *constants; /* for the columns that the current file lacks */
    bool has_extra_column;
    size_t cell_bytes, charged_bytes;
    struct row_place last; /* of the row before */
    struct spellings *spellings;
    struct cache_scratch spelling_texts;
    size_t spelling_bytes;
    struct parsed_cell *missing_values; /* the markers in `missing` that are numbers or dates */
    size_t missing_value_count;
};

/* Overwrites `scan`, which needs scan_done even after a failure. */
bool scan_run(struct table_scan *scan, const struct scan_setup *setup, struct error *error);
void scan_done(struct table_scan *scan);

/* Adds a column's distinct values to the draft, ascending, each as a double and then its text with
 * a zero. There are none if it has too many. */
bool scan_write_spellings(const struct table_scan *scan, size_t column, size_t *count,
                          struct error *error);
