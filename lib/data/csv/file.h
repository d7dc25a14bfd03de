/* One CSV file as a header and rows of the same width. One thread at a time. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "data/csv/settings.h"
#include "data/table/cell.h"
#include "data/table/origin.h"

struct csv_setup {
    const struct table_origin *origin;
    size_t file;
    const struct opener *opener;
    const atomic_bool *stop; /* may be NULL */
    int version;             /* of the style */
    struct csv_layout layout;
    /* A row of empty cells or of totals is a row like any other, since each is owed an answer. */
    bool keeps_all_rows;
};

struct csv_file;

/* Opens one of the origin's files and reads its header. Borrows all that the setup points to,
 * but for the layout's names. */
struct csv_file *csv_file_open(const struct csv_setup *setup, struct error *error);
void csv_file_close(struct csv_file *csv);

/* An array of distinct names. */
json_t *csv_file_names(const struct csv_file *csv);
/* Whether the line that gave them looks like a row. */
bool csv_file_lacks_header(const struct csv_file *csv);

/* Gives a cell for each name, valid until the next call, or NULL after the last row. */
bool csv_file_read(struct csv_file *csv, const struct cell **cells, size_t *line,
                   struct error *error);

/* These are complete once all rows are read. They borrow from the sheet. */
struct csv_layout csv_file_layout(const struct csv_file *csv);
json_t *csv_file_notes(const struct csv_file *csv);
uint64_t csv_file_fingerprint(const struct csv_file *csv);
