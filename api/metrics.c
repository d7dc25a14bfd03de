/* /v1/jobs/{id}/metrics, as JSON or CSV. */
#include "api/routes.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "daemon/store/read_metrics.h"

enum {
    ROWS_USUAL = 1000,
    ROWS_MAX = 10000,
    CSV_ROWS_MAX = 200000,
};

static void add_row(void *rows, json_t *row) {
    json_array_append(rows, row);
}

static void reply_page(struct request *request, const struct metrics_filter *filter) {
    json_t *rows = json_array();
    bool has_more = read_metrics(request->database, filter, add_row, rows);
    const json_t *last = json_array_get(rows, json_array_size(rows) - 1);
    reply_list(&request->reply, rows,
               last ? json_integer_value(json_object_get(last, "seq")) : filter->after, has_more);
}

/* Splits and metrics have plain names, so no cell needs quotes. */
struct csv {
    FILE *out;
    json_t *columns; /* an object, for its keys */
};

static void add_columns(void *context, json_t *row) {
    const struct csv *csv = context;
    json_object_update_missing(csv->columns, json_object_get(row, "values"));
}

static void write_number(FILE *out, const json_t *value, char after) {
    char *text = json_is_number(value) ? json_print(value, false) : NULL;
    fprintf(out, "%s%c", text ? text : "", after);
    free(text);
}

static void write_row(void *context, json_t *row) {
    const struct csv *csv = context;
    write_number(csv->out, json_object_get(row, "seq"), ',');
    write_number(csv->out, json_object_get(row, "step"), ',');
    write_number(csv->out, json_object_get(row, "time"), ',');
    size_t left = json_object_size(csv->columns);
    fprintf(csv->out, "%s%c", json_string_value(json_object_get(row, "split")), left ? ',' : '\n');
    const char *name;
    json_t *ignored;
    json_object_foreach(csv->columns, name, ignored) {
        write_number(csv->out, json_object_get(json_object_get(row, "values"), name),
                     --left ? ',' : '\n');
    }
}

static void write_csv(FILE *out, struct database *database, const struct metrics_filter *filter) {
    struct csv csv = {out, json_object()};
    for (size_t i = 0; i < json_array_size(filter->names); i++)
        json_object_set(csv.columns, json_string_value(json_array_get(filter->names, i)),
                        json_null());
    if (!filter->names)
        read_metrics(database, filter, add_columns, &csv);

    fputs("seq,step,time,split", out);
    const char *name;
    json_t *ignored;
    json_object_foreach(csv.columns, name, ignored) {
        fprintf(out, ",%s", name);
    }
    fputc('\n', out);
    read_metrics(database, filter, write_row, &csv);
    json_decref(csv.columns);
}

static void reply_csv(struct request *request, const struct metrics_filter *filter) {
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (out) {
        write_csv(out, request->database, filter);
        bool complete = !ferror(out);
        if (fclose(out) == 0 && complete) {
            reply_text(&request->reply, "text/csv; charset=utf-8", text, size);
            return;
        }
    }
    free(text);
    reply_refuse(&request->reply, REFUSE_UNAVAILABLE, "not enough memory for the answer");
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
                            : query_limit(query, ROWS_USUAL, ROWS_MAX),
        .max_points = size_min((size_t)query->max_points, ROWS_MAX),
    };
    job_record_done(&record);
    (query->csv ? reply_csv : reply_page)(request, &filter);
}

void metrics_list(struct request *request) {
    request_read(request, read_rows, NULL);
}
