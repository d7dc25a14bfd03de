/* /v1/jobs/{id}/metrics, as JSON or CSV. Both are written as text, row by row, because a JSON tree
 * of a page's rows would take several times the memory, and most of the time. */
#include "api/routes.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "daemon/store/read_metrics.h"

enum {
    ROWS_DEFAULT = 1000,
    ROWS_MAX = 10000,
    CSV_ROWS_MAX = 200000,
};

/* Splits and metrics have plain names, so neither format has anything to escape. */
struct metrics_page {
    FILE *out;
    bool csv;
    struct database *database;
    const struct metrics_filter *filter;
    int64_t last_seq;
    json_t *columns; /* for CSV: an object whose keys are the names of the columns */
};

static void write_json(FILE *out, const json_t *value) {
    char *text = json_print(value, false);
    fputs(text, out);
    free(text);
}

static void write_time(FILE *out, const struct metrics_row *row) {
    json_t *time = json_measure(row->time);
    write_json(out, time);
    json_decref(time);
}

/* Returns the row's values that the filter names, as a new reference. */
static json_t *read_values(const struct metrics_page *page, const struct metrics_row *row) {
    json_t *all = json_loads(row->values, 0, NULL);
    if (!all)
        database_set_corrupt(page->database, "a metrics row");
    const json_t *names = page->filter->names;
    if (all && !names)
        return all;
    json_t *kept = json_object();
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        json_t *value = json_object_get(all, name);
        if (value)
            json_object_set(kept, name, value);
    }
    json_decref(all);
    return kept;
}

static void write_json_row(void *context, const struct metrics_row *row) {
    struct metrics_page *page = context;
    fprintf(page->out, "%s{\"seq\":%" PRId64 ",\"step\":%" PRId64 ",\"time\":",
            page->last_seq == page->filter->after ? "" : ",", row->seq, row->step);
    write_time(page->out, row);
    fprintf(page->out, ",\"split\":\"%s\",\"values\":", row->split);
    if (page->filter->names) {
        json_t *values = read_values(page, row);
        write_json(page->out, values);
        json_decref(values);
    } else {
        fputs(row->values, page->out);
    }
    fputc('}', page->out);
    page->last_seq = row->seq;
}

static void write_json_page(struct metrics_page *page) {
    fputs("{\"data\":[", page->out);
    bool has_more = read_metrics(page->database, page->filter, write_json_row, page);
    fprintf(page->out, "],\"next\":%" PRId64 ",\"has_more\":%s}\n", page->last_seq,
            has_more ? "true" : "false");
}

static void add_columns(void *context, const struct metrics_row *row) {
    const struct metrics_page *page = context;
    json_object_update_missing_new(page->columns, read_values(page, row));
}

static void write_csv_row(void *context, const struct metrics_row *row) {
    const struct metrics_page *page = context;
    fprintf(page->out, "%" PRId64 ",%" PRId64 ",", row->seq, row->step);
    write_time(page->out, row);
    fprintf(page->out, ",%s", row->split);
    json_t *values = read_values(page, row), *ignored;
    const char *name;
    json_object_foreach(page->columns, name, ignored) {
        fputc(',', page->out);
        if (json_is_number(json_object_get(values, name)))
            write_json(page->out, json_object_get(values, name));
    }
    fputc('\n', page->out);
    json_decref(values);
}

static void write_csv_page(struct metrics_page *page) {
    const json_t *names = page->filter->names;
    page->columns = json_object();
    for (size_t i = 0; i < json_array_size(names); i++)
        json_object_set(page->columns, json_string_value(json_array_get(names, i)), json_null());
    if (!names)
        read_metrics(page->database, page->filter, add_columns, page);

    fputs("seq,step,time,split", page->out);
    const char *name;
    json_t *ignored;
    json_object_foreach(page->columns, name, ignored) {
        /* Without the quote, a spreadsheet would take such a name for a formula. */
        fprintf(page->out, ",%s%s", strspn(name, "=+-@") ? "'" : "", name);
    }
    fputc('\n', page->out);
    read_metrics(page->database, page->filter, write_csv_row, page);
    json_decref(page->columns);
}

static void write_page(FILE *out, void *context) {
    struct metrics_page *page = context;
    page->out = out;
    (page->csv ? write_csv_page : write_json_page)(page);
}

static void reply_page(struct request *request, const struct metrics_filter *filter) {
    struct metrics_page page = {.csv = request->query.csv,
                                .database = request->database,
                                .filter = filter,
                                .last_seq = filter->after};
    (void)reply_write(&request->reply, page.csv ? "text/csv; charset=utf-8" : "application/json",
                      write_page, &page);
}

static void read_rows(struct request *request) {
    struct job_record record;
    if (!request_read_job(request, &record))
        return;
    const struct query *query = &request->query;
    const struct metrics_filter filter = {
        .job = record.number,
        .after = query->after,
        .split = json_string_value(query->split),
        .names = query->names,
        .limit = query->csv ? query_limit(query, CSV_ROWS_MAX, CSV_ROWS_MAX)
                            : query_limit(query, ROWS_DEFAULT, ROWS_MAX),
        .max_points = size_min((size_t)query->max_points, ROWS_MAX),
    };
    job_record_done(&record);
    reply_page(request, &filter);
}

void metrics_list(struct request *request) {
    request_read(request, read_rows, NULL);
}
