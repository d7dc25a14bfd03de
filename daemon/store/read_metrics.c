/* Queries about metrics. Rows are first chosen, split by split, from indexes and spans (see
 * series.h), and only those are then read. */
#include "daemon/store/read_metrics.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"
#include "daemon/store/series.h"

/* A series that has something for the filter. */
struct metrics_source {
    struct series series; /* owns its split */
    const char *metric;   /* what its rows are ranked by */
};

struct row_selection {
    const struct metrics_filter *filter;
    struct metrics_source *sources;
    size_t source_count;
    int64_t *seqs;
    size_t count;
};

static void choose(struct row_selection *selection, int64_t seq) {
    selection->seqs = memory_grow(selection->seqs, selection->count, sizeof *selection->seqs);
    selection->seqs[selection->count++] = seq;
}

/* The first of `names` that the series has, or NULL. */
static const char *find_metric(const struct series *series, const json_t *names) {
    json_t *present = json_object();
    series_names(series, present);
    const char *found = NULL;
    for (size_t i = json_array_size(names); i-- > 0;)
        if (json_object_get(present, json_string_value(json_array_get(names, i))))
            found = json_string_value(json_array_get(names, i));
    json_decref(present);
    return found;
}

static void find_sources(struct row_selection *selection, struct database *database) {
    const struct metrics_filter *filter = selection->filter;
    sqlite3_stmt *splits = database_query(
        database,
        "SELECT split FROM series WHERE job = ?1 AND (?2 IS NULL OR split = ?2) ORDER BY row_count",
        SQL_VALUES(sql_int(filter->job), sql_text(filter->split)));
    while (database_next(database, splits)) {
        struct series series = {database, filter->job, database_text(splits, 0)};
        const char *metric = filter->names ? find_metric(&series, filter->names) : "loss";
        if (!metric)
            continue;
        series.split = text_new("%s", series.split);
        selection->sources =
            memory_grow(selection->sources, selection->source_count, sizeof *selection->sources);
        selection->sources[selection->source_count++] = (struct metrics_source){series, metric};
    }
}

/* Chooses the series' first rows after the filter's seq, up to `most`. */
static void choose_first(struct row_selection *selection, const struct series *series,
                         size_t most) {
    const struct metrics_filter *filter = selection->filter;
    sqlite3_stmt *rows = database_query(
        series->database,
        "SELECT seq FROM metrics" OF_SERIES " AND seq > ?3 AND (?4 IS NULL OR EXISTS (SELECT 1 FROM"
        " json_each(measures) WHERE key IN (SELECT value FROM json_each(?4)))) ORDER BY seq",
        SERIES_VALUES(series, sql_int(filter->after), sql_json(filter->names)));
    for (size_t i = 0; i < most && database_next(series->database, rows); i++)
        choose(selection, sqlite3_column_int64(rows, 0));
}

/* Thinning */

/* Cuts a weight of rows into equal stretches, and chooses the extremes of each. */
struct sieve {
    struct row_selection *selection;
    int64_t stretches, weight;
    int64_t weight_seen, stretch;
    struct extremes extremes;
};

static void sieve_flush(struct sieve *sieve) {
    if (sieve->extremes.weight) {
        choose(sieve->selection, sieve->extremes.low_seq);
        choose(sieve->selection, sieve->extremes.high_seq);
    }
    sieve->extremes = (struct extremes){0};
}

static void sieve_add(struct sieve *sieve, struct database *database, sqlite3_stmt *rows) {
    while (sieve->weight > 0 && database_next(database, rows)) {
        int64_t stretch = sieve->weight_seen * sieve->stretches / sieve->weight;
        if (stretch != sieve->stretch && stretch < sieve->stretches) {
            sieve_flush(sieve);
            sieve->stretch = stretch;
        }
        extremes_add(&sieve->extremes, rows);
        sieve->weight_seen += sqlite3_column_int64(rows, 0);
    }
}

/* These two take what lies after one seq, up to another. */

static void sift_rows(struct sieve *sieve, const struct metrics_source *source, int64_t after,
                      int64_t last) {
    const struct series *series = &source->series;
    char *path = text_new("$.\"%s\"", source->metric);
    sieve_add(
        sieve, series->database,
        database_query(series->database,
                       "SELECT 1, json_extract(measures, ?5), seq, json_extract(measures, ?5),"
                       " seq FROM metrics" OF_SERIES " AND seq > ?3 AND seq <= ?4 ORDER BY seq",
                       SERIES_VALUES(series, sql_int(after), sql_int(last), sql_text(path))));
    free(path);
}

static void sift_spans(struct sieve *sieve, const struct metrics_source *source, int64_t after,
                       int64_t last) {
    const struct series *series = &source->series;
    sieve_add(sieve, series->database,
              database_query(
                  series->database,
                  "SELECT weight, low, low_seq, high, high_seq FROM spans" OF_SERIES
                  " AND last_seq > ?3 AND last_seq <= ?4 AND name = ?5 ORDER BY last_seq",
                  SERIES_VALUES(series, sql_int(after), sql_int(last), sql_text(source->metric))));
}

/* Counts the rows after one seq and up to another, but no more than `most`. */
static int64_t count_rows(const struct series *series, int64_t after, int64_t last, int64_t most) {
    sqlite3_stmt *rows =
        database_query(series->database,
                       "SELECT count(*) FROM (SELECT 1 FROM metrics" OF_SERIES
                       " AND seq > ?3 AND seq <= ?4 LIMIT ?5)",
                       SERIES_VALUES(series, sql_int(after), sql_int(last), sql_int(most)));
    return database_next(series->database, rows) ? sqlite3_column_int64(rows, 0) : 0;
}

static int64_t weigh_spans(const struct metrics_source *source, int64_t after) {
    const struct series *series = &source->series;
    sqlite3_stmt *rows =
        database_query(series->database,
                       "SELECT sum(weight) FROM spans" OF_SERIES " AND last_seq > ?3 AND name = ?4",
                       SERIES_VALUES(series, sql_int(after), sql_text(source->metric)));
    return database_next(series->database, rows) ? sqlite3_column_int64(rows, 0) : 0;
}

/* Chooses the extremes of `stretches` parts of the rows between `first` and `last`. Spans serve
 * where there is one for each stretch, except that which `first` cuts through. */
static void choose_extremes(struct row_selection *selection, const struct metrics_source *source,
                            int64_t first, int64_t last, int64_t stretches) {
    const struct series *series = &source->series;
    int64_t enough = (stretches + 2) * SPAN_ROWS;
    struct sieve sieve = {selection, stretches, count_rows(series, first, last - 1, enough)};
    if (sieve.weight < enough) {
        sift_rows(&sieve, source, first, last - 1);
    } else {
        int64_t cut = series_number(
            series, "SELECT min(last_seq) FROM spans" OF_SERIES " AND last_seq >= ?3", first, 0);
        int64_t sealed = series_sealed_seq(series);
        cut = cut ? cut : last;
        sealed = sealed > cut ? sealed : cut;
        sieve.weight = count_rows(series, first, cut, INT64_MAX) + weigh_spans(source, cut) +
                       count_rows(series, sealed, last, INT64_MAX);
        sift_rows(&sieve, source, first, cut);
        sift_spans(&sieve, source, cut, sealed);
        sift_rows(&sieve, source, sealed, last);
    }
    sieve_flush(&sieve);
}

static void choose_points(struct row_selection *selection, const struct metrics_source *source,
                          size_t points) {
    const struct series *series = &source->series;
    int64_t after = selection->filter->after;
    if (count_rows(series, after, INT64_MAX, (int64_t)points + 1) <= (int64_t)points) {
        choose_first(selection, series, points);
        return;
    }
    int64_t first =
        series_number(series, "SELECT min(seq) FROM metrics" OF_SERIES " AND seq > ?3", after, 0);
    int64_t last = series_number(series, "SELECT max(seq) FROM metrics" OF_SERIES, 0, 0);
    if (points >= 1)
        choose(selection, last);
    if (points >= 2)
        choose(selection, first);
    if (points >= 4)
        choose_extremes(selection, source, first, last, (int64_t)(points - 2) / 2);
}

static int compare_seqs(const void *a, const void *b) {
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

static void sort_distinct(struct row_selection *selection) {
    if (!selection->count)
        return;
    qsort(selection->seqs, selection->count, sizeof *selection->seqs, compare_seqs);
    size_t kept = 1;
    for (size_t i = 1; i < selection->count; i++)
        if (selection->seqs[i] != selection->seqs[kept - 1])
            selection->seqs[kept++] = selection->seqs[i];
    selection->count = kept;
}

static void visit_row(struct database *database, int64_t seq, row_visitor *visit, void *context) {
    sqlite3_stmt *rows =
        database_query(database, "SELECT step, time, split, measures FROM metrics WHERE seq = ?",
                       SQL_VALUES(sql_int(seq)));
    if (database_next(database, rows))
        visit(context,
              &(struct metrics_row){seq, sqlite3_column_int64(rows, 0), database_real(rows, 1),
                                    database_text(rows, 2), database_text(rows, 3)});
}

bool read_metrics(struct database *database, const struct metrics_filter *filter,
                  row_visitor *visit, void *context) {
    struct row_selection selection = {filter};
    find_sources(&selection, database);
    for (size_t i = 0; i < selection.source_count; i++) {
        const struct metrics_source *source = &selection.sources[i];
        /* Small splits go first, and leave the points that they do not need to the larger ones. */
        if (filter->max_points)
            choose_points(&selection, source,
                          (filter->max_points - selection.count) / (selection.source_count - i));
        else
            choose_first(&selection, &source->series, filter->limit + 1);
        free((char *)source->series.split);
    }
    sort_distinct(&selection);

    size_t limit = filter->max_points ? filter->max_points : filter->limit;
    for (size_t i = 0; i < size_min(selection.count, limit); i++)
        visit_row(database, selection.seqs[i], visit, context);
    free(selection.sources);
    free(selection.seqs);
    return selection.count > limit;
}
