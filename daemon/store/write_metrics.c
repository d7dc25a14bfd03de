/* Keeping a series' spans in step with its rows, and its rows within their bound. */
#include "daemon/store/write_metrics.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "daemon/store/series.h"

enum {
    SPANS_MERGED = 4 /* into one, by a round of thinning */
};

static int64_t run(const struct series *series, const char *sql, int64_t a, int64_t b) {
    return database_run(series->database, sql, SERIES_VALUES(series, sql_int(a), sql_int(b)));
}

/* Stores a span that ends at `last_seq`. The query gives extremes and their metric's name, sorted
 * by name, from what lies between `after_seq` and there. */
static void put_span(const struct series *series, const char *sql, int64_t after_seq,
                     int64_t last_seq) {
    struct database *database = series->database;
    sqlite3_stmt *rows =
        database_query(database, sql, SERIES_VALUES(series, sql_int(after_seq), sql_int(last_seq)));
    for (bool more = database_next(database, rows); more;) {
        char *name = text_new("%s", database_text(rows, 5));
        struct extremes extremes = {0};
        do
            extremes_add(&extremes, rows);
        while ((more = database_next(database, rows)) && strcmp(database_text(rows, 5), name) == 0);
        database_run(database, "REPLACE INTO spans VALUES (?,?,?,?,?,?,?,?,?)",
                     SERIES_VALUES(series, sql_int(last_seq), sql_text(name),
                                   sql_int(extremes.weight), sql_real(extremes.low),
                                   sql_int(extremes.low_seq), sql_real(extremes.high),
                                   sql_int(extremes.high_seq)));
        free(name);
    }
}

/* Makes spans of the open rows, as far as they fill them. */
static void seal(const struct series *series) {
    json_t *names = json_object();
    series_names(series, names);
    int64_t sealed = series_sealed_seq(series);
    for (int64_t last; (last = series_number(series,
                                             "SELECT seq FROM metrics" OF_SERIES
                                             " AND seq > ?3 ORDER BY seq LIMIT 1 OFFSET ?4",
                                             sealed, SPAN_ROWS - 1));
         sealed = last)
        put_span(series,
                 "SELECT 1, value, seq, value, seq, key FROM metrics, json_each(measures)" OF_SERIES
                 " AND seq > ?3 AND seq <= ?4 ORDER BY key, seq",
                 sealed, last);
    database_run(series->database,
                 "UPDATE series SET sealed_names = ?3,"
                 " open_rows = (SELECT count(*) FROM metrics" OF_SERIES " AND seq > ?4)" OF_SERIES,
                 SERIES_VALUES(series, sql_json(names), sql_int(sealed)));
    json_decref(names);
}

/* Merges a few spans, and of their rows keeps only each metric's lowest and highest, and the first
 * of the series. Round after round moves on from the oldest, and starts over on reaching the newer
 * half of the rows. So that half stays whole, and the rest gets sparser with age. */
static void thin(const struct series *series) {
    int64_t after = series_number(series, "SELECT thinned_seq FROM series" OF_SERIES, 0, 0);
    int64_t last = series_number(series,
                                 "SELECT DISTINCT last_seq FROM spans" OF_SERIES
                                 " AND last_seq > ?3 ORDER BY last_seq LIMIT 1 OFFSET ?4",
                                 after, SPANS_MERGED - 1);
    put_span(series,
             "SELECT weight, low, low_seq, high, high_seq, name FROM spans" OF_SERIES
             " AND last_seq > ?3 AND last_seq <= ?4 ORDER BY name, last_seq",
             after, last);
    run(series, "DELETE FROM spans" OF_SERIES " AND last_seq > ?3 AND last_seq < ?4", after, last);
    int64_t dropped = run(series,
                          "DELETE FROM metrics" OF_SERIES " AND seq > ?3 AND seq <= ?4"
                          " AND seq != (SELECT min(seq) FROM metrics" OF_SERIES ") AND seq NOT IN"
                          " (SELECT low_seq FROM spans" OF_SERIES " AND last_seq = ?4 UNION"
                          " SELECT high_seq FROM spans" OF_SERIES " AND last_seq = ?4)",
                          after, last);
    run(series,
        "UPDATE series SET thinned_seq = ?4, thinned_rows = thinned_rows +"
        " (SELECT count(*) FROM metrics" OF_SERIES " AND seq > ?3 AND seq <= ?4)" OF_SERIES,
        after, last);
    run(series,
        "UPDATE series SET thinned_seq = 0, thinned_rows = 0" OF_SERIES
        " AND (thinned_seq = 0 OR 2 * (thinned_rows + ?3) > row_count)",
        (int64_t)SPANS_MERGED * SPAN_ROWS, 0);
    run(series, "UPDATE series SET row_count = row_count - ?3" OF_SERIES, dropped, 0);
}

void write_metrics_row(struct database *database, int64_t job, const char *split,
                       const struct event *event) {
    const struct series *series = &(struct series){database, job, split};
    if (!database_run(database,
                      "INSERT INTO metrics (job, split, step, time, measures, best)"
                      " VALUES (?,?,?,?,?,?) ON CONFLICT DO NOTHING",
                      SERIES_VALUES(series, sql_int(event->step), sql_real(event->time),
                                    sql_json(json_object_get(event->fields, "metrics")),
                                    sql_json(json_object_get(event->fields, "best")))))
        return;
    run(series,
        "INSERT INTO series (job, split, row_count, open_rows) VALUES (?1, ?2, 1, 1)"
        " ON CONFLICT DO UPDATE SET row_count = row_count + 1, open_rows = open_rows + 1",
        0, 0);

    sqlite3_stmt *counts =
        database_query(database, "SELECT open_rows >= ?3, row_count > ?4 FROM series" OF_SERIES,
                       SERIES_VALUES(series, sql_int(SPAN_ROWS),
                                     sql_int(database_retention(database)->metric_rows)));
    if (!database_next(database, counts))
        return;
    bool span_is_full = sqlite3_column_int(counts, 0), too_many = sqlite3_column_int(counts, 1);
    sqlite3_reset(counts);
    if (span_is_full)
        seal(series);
    if (too_many)
        thin(series);
}

static int64_t withdraw(const struct series *series, int64_t after_step, int64_t last_step) {
    /* The plus keeps SQLite from walking the whole series in order of seq. */
    int64_t first = series_number(
        series, "SELECT min(+seq) FROM metrics" OF_SERIES " AND step > ?3 AND step <= ?4",
        after_step, last_step);
    if (!first)
        return 0;
    int64_t rows = run(series, "DELETE FROM metrics" OF_SERIES " AND step > ?3 AND step <= ?4",
                       after_step, last_step);
    run(series, "DELETE FROM spans" OF_SERIES " AND last_seq >= ?3", first, 0);
    run(series, "UPDATE series SET row_count = row_count - ?3" OF_SERIES, rows, 0);
    run(series,
        "UPDATE series SET thinned_seq = 0, thinned_rows = 0" OF_SERIES " AND thinned_seq >= ?3",
        first, 0);
    seal(series);
    return rows;
}

int64_t write_metrics_withdrawal(struct database *database, int64_t job, int64_t after_step) {
    int64_t rows = 0;
    sqlite3_stmt *splits = database_query(database, "SELECT split FROM series WHERE job = ?",
                                          SQL_VALUES(sql_int(job)));
    while (database_next(database, splits)) {
        char *split = text_new("%s", database_text(splits, 0));
        rows += withdraw(&(struct series){database, job, split}, after_step, INT64_MAX);
        free(split);
    }
    database_run(database, "DELETE FROM series WHERE job = ? AND row_count = 0",
                 SQL_VALUES(sql_int(job)));
    return rows;
}

void write_metrics_removal(struct database *database, int64_t job, const char *split,
                           int64_t step) {
    (void)withdraw(&(struct series){database, job, split}, step - 1, step);
}
