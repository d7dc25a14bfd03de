/* Metrics. Each is a few sums over examples, so batches of any size, and tallies from several
 * places, add up to the same value. */
#pragma once

#include "nn/model.h"

enum {
    METRICS_MAX = 16,
    METRIC_SUMS = 4
};

enum goal {
    GOAL_MIN,
    GOAL_MAX
};

struct metric {
    const struct metric_type *type;
    const char *name; /* in logs */
    struct key_path path;
};

/* One example, as a metric sees it. */
struct example {
    const struct loss *loss;
    const float *outputs, *labels;
};

struct metric_type {
    const char *name;
    const struct key *keys; /* offsets into struct metric; may be NULL */
    enum goal goal;
    unsigned kinds; /* a bit for each enum output_kind that it can read */
    void (*add)(double *sums, const struct example *example, const struct metric *metric);
    double (*value)(const double *sums);
};

struct metric_list {
    struct metric items[METRICS_MAX];
    size_t count;
};

/* Reads the list at `path`: names, or objects with a `type`. The metrics borrow from it. */
bool metric_list_read(struct metric_list *metrics, json_t *list, const char *path,
                      struct error *error);

/* Checks that each can read what a model with this loss gives. */
bool metric_list_check(const struct metric_list *metrics, const struct loss *loss,
                       struct error *error);
