/* Reading a job's metrics rows, in full or thinned. As in read.h, errors stay in the connection. */
#pragma once

#include "daemon/store/database.h"

struct metrics_filter {
    int64_t job;
    int64_t after;       /* a seq */
    const char *split;   /* or NULL for all */
    const json_t *names; /* an array of the values to keep, or NULL for all */
    size_t limit;
    /* If not 0, it replaces `limit`, and so many rows stand for all. Each split keeps its first and
     * last, and from each stretch in between those where the first name, or else the loss, is
     * lowest and highest. */
    size_t max_points;
};

/* Borrows a row as the API shows it. */
typedef void row_visitor(void *context, json_t *row);

/* In order of seq. Returns whether there is more past the limit. */
bool read_metrics(struct database *database, const struct metrics_filter *filter,
                  row_visitor *visit, void *context);
