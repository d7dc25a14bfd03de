/* Small queries about a series. */
#include "daemon/store/series.h"

#include <math.h>

int64_t series_number(const struct series *series, const char *sql, int64_t a, int64_t b) {
    sqlite3_stmt *rows =
        database_query(series->database, sql, SERIES_VALUES(series, sql_int(a), sql_int(b)));
    int64_t number = database_next(series->database, rows) ? sqlite3_column_int64(rows, 0) : 0;
    sqlite3_reset(rows);
    return number;
}

int64_t series_sealed_seq(const struct series *series) {
    return series_number(series, "SELECT max(last_seq) FROM spans" OF_SERIES, 0, 0);
}

void series_names(const struct series *series, json_t *names) {
    sqlite3_stmt *rows =
        database_query(series->database,
                       "SELECT key FROM series, json_each(sealed_names)" OF_SERIES " UNION ALL"
                       " SELECT key FROM metrics, json_each(measures)" OF_SERIES " AND seq > ?3",
                       SERIES_VALUES(series, sql_int(series_sealed_seq(series))));
    while (database_next(series->database, rows))
        json_object_set(names, database_text(rows, 0), json_null());
}

/* A null was NaN or infinite, so it ranks as the highest value. */
static double rank(sqlite3_stmt *rows, int column) {
    double value = database_real(rows, column);
    return isnan(value) ? INFINITY : value;
}

void extremes_add(struct extremes *extremes, sqlite3_stmt *rows) {
    double low = rank(rows, 1), high = rank(rows, 3);
    if (!extremes->weight || low < extremes->low) {
        extremes->low = low;
        extremes->low_seq = sqlite3_column_int64(rows, 2);
    }
    if (!extremes->weight || high >= extremes->high) {
        extremes->high = high;
        extremes->high_seq = sqlite3_column_int64(rows, 4);
    }
    extremes->weight += sqlite3_column_int64(rows, 0);
}
