/* A series is the metrics rows of one split of one job. This is what its writer and its readers
 * share. As in read.h, errors stay in the connection.
 *
 * Every SPAN_ROWS rows are sealed as a span, for which the table `spans` has each metric's lowest
 * and highest row. So a thinned view of a long series reads spans instead of rows, and old rows can
 * be dropped without losing a spike. The rows after the last span are open. */
#pragma once

#include "daemon/store/database.h"

enum {
    SPAN_ROWS = 64
};

struct series {
    struct database *database;
    int64_t job;
    const char *split; /* borrowed */
};

/* Statements about a series have its job as ?1 and its split as ?2, and their own values after. */
#define OF_SERIES " WHERE job = ?1 AND split = ?2"
#define SERIES_VALUES(series, ...)                                                                 \
    SQL_VALUES(sql_int((series)->job), sql_text((series)->split), __VA_ARGS__)

/* The first column of a query's first row, or 0. `a` and `b` are ?3 and ?4. */
int64_t series_number(const struct series *series, const char *sql, int64_t a, int64_t b);

/* The seq at which the last span ends, or 0. */
int64_t series_sealed_seq(const struct series *series);

/* Adds the names of the series' metrics to the object `names`, as keys. */
void series_names(const struct series *series, json_t *names);

/* One metric over a stretch of rows. Zeroed, it is empty. */
struct extremes {
    int64_t weight; /* how many rows it stands for, dropped ones included */
    double low, high;
    int64_t low_seq, high_seq;
};

/* Takes in the current row of a query whose columns begin: weight, low, low_seq, high, high_seq. */
void extremes_add(struct extremes *extremes, sqlite3_stmt *rows);
