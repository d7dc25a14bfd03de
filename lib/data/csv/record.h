/* Splits text into records and cells, in place: RFC 4180, with any line ends, with spaces allowed
 * around quotes, and with a quote in mid-cell taken as it stands. Any thread. */
#pragma once

#include "data/table/cell.h"

struct splitter {
    char *at, *end; /* the text that is left; there is a zero at its end and nowhere else */
    bool is_all;    /* the file ends with this text */
    const char *delimiter;
    size_t line;    /* at `at` */
    bool is_from_r; /* as R's write.table writes it, with a backslash before an inner quote */
};

/* Start it zeroed. */
struct csv_record {
    struct cell *cells; /* trimmed; they point into the text */
    size_t count, capacity;
    size_t extent;      /* the number of cells up to the last that is not empty */
    size_t line;        /* where it starts, or where its open quote is */
    bool has_odd_quote; /* a cell goes on after its closing quote */
    bool starts_with_quote;
};

enum split_result {
    SPLIT_RECORD,
    SPLIT_END,
    SPLIT_NEEDS_MORE, /* these three leave the text as it was */
    SPLIT_OPEN_QUOTE,
    SPLIT_TOO_WIDE,
};

enum split_result record_split(struct splitter *splitter, struct csv_record *record);
void record_done(struct csv_record *record);

/* For aligned.c, which finds the cells itself. The first adds a cell unless there are too many. The
 * second trims all cells and writes a zero after each. */
bool record_add_cell(struct csv_record *record, struct cell cell);
void record_finish(struct csv_record *record);

/* Whether a line is the count that an SQL client prints under its rows, such as "(12 rows)". */
bool record_counts_rows(struct cell line, size_t *count);
