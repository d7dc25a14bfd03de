/* One CSV file as a header and rows of the same width. One thread at a time. */
#pragma once

#include <stdint.h>

#include "data/csv/cell.h"
#include "data/csv/origin.h"
#include "data/csv/settings.h"

struct sheet;

/* Opens one of the origin's files and reads its header. Borrows all; adds to `notes`, an array. */
struct sheet *sheet_open(const struct origin *origin, size_t file,
                         const struct csv_settings *settings, const struct opener *opener,
                         json_t *notes, struct error *error);
void sheet_close(struct sheet *sheet);

/* An array of distinct names. */
json_t *sheet_names(const struct sheet *sheet);
char sheet_delimiter(const struct sheet *sheet);

/* Gives a cell for each name, valid until the next call, or NULL after the last row. */
bool sheet_read(struct sheet *sheet, const struct cell **cells, struct place *place,
                struct error *error);

/* Of the contents, once they are all read. */
uint64_t sheet_fingerprint(const struct sheet *sheet);
