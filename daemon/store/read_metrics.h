/* Reading a job's metrics rows, in full or thinned. As in read.h, errors stay in the connection. */
#pragma once

#include "daemon/store/database.h"

struct metrics_filter {
    int64_t job;
    int64_t after;       /* a seq */
    const char *split;   /* or NULL for all */
    const json_t *names; /* an array of metrics, of which a row must have one, or NULL */
    size_t limit;
    /* If not 0, it replaces `limit`, and so many rows stand for all. Each split keeps its first and
     * last, and from each stretch in between those where the first name that it has, or else the
     * loss, is lowest and highest. */
    size_t max_points;
};

/* Its text is borrowed for the length of a visit. */
struct metrics_row {
    int64_t seq, step;
    double time;
    const char *split;
    const char *values; /* a JSON object of all its metrics */
};

typedef void row_visitor(void *context, const struct metrics_row *row);

/* In order of seq. Returns whether there is more past the limit. */
bool read_metrics(struct database *database, const struct metrics_filter *filter,
                  row_visitor *visit, void *context);
