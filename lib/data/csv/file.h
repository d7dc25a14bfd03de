/* One CSV file as a header and rows of the same width, under a layout that the caller has chosen.
 * What the layout leaves open is found out from the start of the file. One thread at a time. */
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
    /* Rows of empty cells or of totals are kept, since a prediction is expected for each row. */
    bool keeps_all_rows;
};

struct csv_file;

/* Opens one of the origin's files and reads its header. Borrows all that the setup points to,
 * except for the layout's names. */
struct csv_file *csv_file_open(const struct csv_setup *setup, struct error *error);
void csv_file_close(struct csv_file *csv);

/* An array of distinct names. */
json_t *csv_file_names(const struct csv_file *csv);
/* Whether the line that gave them looks like a row. */
bool csv_file_lacks_header(const struct csv_file *csv);

/* Gives a cell for each name, valid until the next call, or NULL after the last row. */
bool csv_file_read(struct csv_file *csv, const struct cell **cells, size_t *line,
                   struct error *error);

/* The setup's layout, with the delimiter, and with the header's line if a title was found above it.
 * It borrows from the file. */
struct csv_layout csv_file_layout(const struct csv_file *csv);

/* These are complete once all rows are read. The file owns the notes. */
json_t *csv_file_notes(const struct csv_file *csv);
uint64_t csv_file_fingerprint(const struct csv_file *csv);
