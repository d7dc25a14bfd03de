/* Queries about metrics. */
#include "daemon/store/read_metrics.h"

#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

#define SELECT_ROWS "SELECT seq, step, time, split, measures FROM metrics"

/* The statements below number their parameters alike: job, after, names, split. */
#define MATCHING                                                                                   \
    " WHERE job = ?1 AND seq > ?2 AND (?3 IS NULL OR EXISTS (SELECT 1 FROM json_each(measures)"    \
    " WHERE key IN (SELECT value FROM json_each(?3))))"
#define IN_SPLIT " AND split = ?4"

static sqlite3_stmt *query(struct database *database, const char *sql,
                           const struct metrics_filter *filter, const char *split,
                           const char *extra) {
    return database_query(database, sql,
                          SQL_VALUES(sql_int(filter->job), sql_int(filter->after),
                                     sql_json(filter->names), sql_text(split), sql_text(extra)));
}

static json_t *named_values(json_t *all, const json_t *names) {
    if (!names)
        return json_incref(all);
    json_t *kept = json_object();
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        json_t *value = json_object_get(all, name);
        if (value)
            json_object_set(kept, name, value);
    }
    return kept;
}

/* Visits up to `limit` rows of a SELECT_ROWS, and returns whether there are more. */
static bool visit_rows(struct database *database, sqlite3_stmt *rows, const json_t *names,
                       size_t limit, row_visitor *visit, void *context) {
    for (size_t i = 0; i < limit; i++) {
        json_t *all = database_next(database, rows) ? database_json(database, rows, 4) : NULL;
        if (!all)
            return false;
        json_t *row = json_pack(
            "{s:I, s:I, s:o, s:o, s:o}", "seq", sqlite3_column_int64(rows, 0), "step",
            sqlite3_column_int64(rows, 1), "time", json_measure(database_real(rows, 2)), "split",
            json_text(database_text(rows, 3)), "values", named_values(all, names));
        visit(context, row);
        json_decref(row);
        json_decref(all);
    }
    return database_next(database, rows);
}

/* The lowest and the highest row of a stretch. A seq of 0 marks it as empty. */
struct extremes {
    int64_t low_seq, high_seq;
    double low, high;
};

static void extremes_add(struct extremes *extremes, int64_t seq, double value) {
    value = isnan(value) ? INFINITY : value; /* a null is the worst of spikes */
    if (!extremes->low_seq || value < extremes->low) {
        extremes->low_seq = seq;
        extremes->low = value;
    }
    if (!extremes->high_seq || value >= extremes->high) {
        extremes->high_seq = seq;
        extremes->high = value;
    }
}

static void extremes_flush(struct extremes *extremes, json_t *chosen) {
    if (extremes->low_seq)
        json_array_append_new(chosen, json_integer(extremes->low_seq));
    if (extremes->high_seq != extremes->low_seq)
        json_array_append_new(chosen, json_integer(extremes->high_seq));
    *extremes = (struct extremes){0};
}

/* Adds to `chosen` the seq of at most `points` of the `count` rows, each a seq and a value. */
static void thin_split(struct database *database, sqlite3_stmt *rows, size_t count, size_t points,
                       json_t *chosen) {
    size_t stretches = points > 2 ? (points - 2) / 2 : 0, stretch = 0;
    struct extremes extremes = {0};
    for (size_t i = 0; i < count && database_next(database, rows); i++) {
        int64_t seq = sqlite3_column_int64(rows, 0);
        if (count <= points || (i == count - 1 && points >= 1) || (i == 0 && points >= 2)) {
            json_array_append_new(chosen, json_integer(seq));
        } else if (stretches) {
            size_t now = (i - 1) * stretches / (count - 2);
            if (now != stretch)
                extremes_flush(&extremes, chosen);
            stretch = now;
            extremes_add(&extremes, seq, database_real(rows, 1));
        }
    }
    extremes_flush(&extremes, chosen);
}

/* Small splits go first, and leave the points that they do not need to the larger ones. */
static json_t *choose_rows(struct database *database, const struct metrics_filter *filter) {
    const char *name = json_string_value(json_array_get(filter->names, 0));
    char *path = text_new("$.\"%s\"", name ? name : "loss");
    json_t *chosen = json_array();
    sqlite3_stmt *splits = query(database,
                                 "SELECT split, count(*), count(*) OVER () FROM metrics" MATCHING
                                 " AND (?4 IS NULL OR split = ?4) GROUP BY split ORDER BY 2",
                                 filter, filter->split, NULL);
    for (size_t i = 0; database_next(database, splits); i++) {
        size_t splits_left = (size_t)sqlite3_column_int64(splits, 2) - i;
        size_t points = (filter->max_points - json_array_size(chosen)) / splits_left;
        sqlite3_stmt *rows = query(
            database,
            "SELECT seq, json_extract(measures, ?5) FROM metrics" MATCHING IN_SPLIT " ORDER BY seq",
            filter, database_text(splits, 0), path);
        thin_split(database, rows, (size_t)sqlite3_column_int64(splits, 1), points, chosen);
    }
    free(path);
    return chosen;
}

bool read_metrics(struct database *database, const struct metrics_filter *filter,
                  row_visitor *visit, void *context) {
    if (!filter->max_points) {
        const char *sql = filter->split ? SELECT_ROWS MATCHING IN_SPLIT " ORDER BY seq"
                                        : SELECT_ROWS MATCHING " ORDER BY seq";
        return visit_rows(database, query(database, sql, filter, filter->split, NULL),
                          filter->names, filter->limit, visit, context);
    }
    json_t *chosen = choose_rows(database, filter);
    sqlite3_stmt *rows = database_query(
        database, SELECT_ROWS " WHERE seq IN (SELECT value FROM json_each(?)) ORDER BY seq",
        SQL_VALUES(sql_json(chosen)));
    json_decref(chosen);
    return visit_rows(database, rows, filter->names, filter->max_points, visit, context);
}
