/* Some columns of a table as its files spell them, a row at a time. A converted table has lost
 * that: "007" may be the number 7 there, and "NA" a missing cell. One thread at a time. */
#pragma once

#include "data/table/cell.h"
#include "data/table/table.h"

struct spelled_rows;

/* The first arguments are those with which `table` was opened, and `names` is an array of some of
 * its columns. It borrows them all. */
struct spelled_rows *spelled_rows_open(const struct table_settings *settings, const char *path,
                                       const struct table_request *request,
                                       const struct opener *opener, const struct table *table,
                                       const json_t *names, struct error *error);
void spelled_rows_close(struct spelled_rows *rows);

/* Gives a cell for each name, without the space around it and valid until the next call. It is
 * called once for each of the table's rows. */
bool spelled_rows_next(struct spelled_rows *rows, const struct cell **cells, struct error *error);
/* After the last: fails with ERROR_DATA_CHANGED unless the files were still the table's. */
bool spelled_rows_finish(struct spelled_rows *rows, struct error *error);
