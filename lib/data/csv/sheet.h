/* One CSV file as a header and rows of the same width. One thread at a time. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "data/table/cell.h"
#include "data/table/origin.h"
#include "data/table/style.h"

struct sheet_setup {
    const struct origin *origin;
    size_t file;
    const struct opener *opener;
    const atomic_bool *stop; /* may be NULL */
    int version;             /* of the style */
    struct layout layout;
    /* A row of empty cells or of totals is a row like any other, since each is owed an answer. */
    bool keeps_all_rows;
};

struct sheet;

/* Opens one of the origin's files and reads its header. Borrows all that the setup points to,
 * but for the layout's names. */
struct sheet *sheet_open(const struct sheet_setup *setup, struct error *error);
void sheet_close(struct sheet *sheet);

/* An array of distinct names. */
json_t *sheet_names(const struct sheet *sheet);
/* Whether the line that gave them looks like a row. */
bool sheet_lacks_header(const struct sheet *sheet);

/* Gives a cell for each name, valid until the next call, or NULL after the last row. */
bool sheet_read(struct sheet *sheet, const struct cell **cells, struct place *place,
                struct error *error);

/* These are complete once all rows are read. They borrow from the sheet. */
struct layout sheet_layout(const struct sheet *sheet);
json_t *sheet_notes(const struct sheet *sheet);
uint64_t sheet_fingerprint(const struct sheet *sheet);
