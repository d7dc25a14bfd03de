/* The parameters of a URL's query. They are checked against one table, and read into typed
 * fields. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

/* A route names the set that it takes. */
enum parameter {
    QUERY_AFTER = 1 << 0,
    QUERY_LIMIT = 1 << 1,
    QUERY_WAIT = 1 << 2,
    QUERY_DRY_RUN = 1 << 3,
    QUERY_STATE = 1 << 4,
    QUERY_LABEL = 1 << 5,
    QUERY_SPLIT = 1 << 6,
    QUERY_NAMES = 1 << 7,
    QUERY_MAX_POINTS = 1 << 8,
    QUERY_FORMAT = 1 << 9,
    QUERY_PURGE = 1 << 10,
    QUERY_CHECKPOINT = 1 << 11,
    QUERY_EXPORT_FORMAT = 1 << 12,
    QUERY_AFTER_NAME = 1 << 13,
    QUERY_OUTPUT = 1 << 14,
    QUERY_THRESHOLD = 1 << 15,
    QUERY_VERSION = 1 << 16,
    QUERY_NAME = 1 << 17,
    QUERY_SORT = 1 << 18,
    QUERY_PARENT = 1 << 19,
};

enum export_format {
    EXPORT_SAFETENSORS,
    EXPORT_ONNX,
    EXPORT_HUGGINGFACE,
    EXPORT_PEFT,
};

/* Whatever was not given is zero. */
struct query {
    unsigned given;
    int64_t after, limit, max_points, version;
    double wait_seconds, threshold;
    bool dry_run, csv, purge, embedding;
    const char *state;
    char checkpoint[24]; /* a step, "latest" or "best" */
    enum export_format export_format;
    json_t *split, *after_name, *name, *parent, *sort; /* strings */
    json_t *labels;                                    /* an object of strings */
    json_t *names;                                     /* an array of strings */
};

/* Reads one decoded parameter, which must be in the set `accepted`. An error's `param` is its
 * name. */
bool query_add(struct query *query, unsigned accepted, const char *name, const char *value,
               struct error *error);
void query_done(struct query *query);

/* Returns the query's `limit`, or `by_default` if it was not given, but no more than `most`. */
size_t query_limit(const struct query *query, size_t by_default, size_t most);

/* Whether it is a step, "latest" or "best". */
bool query_is_checkpoint(const char *text);

/* Parses a text of nothing but digits. Fails if the number does not fit. */
bool parse_whole(const char *text, int64_t *out);
