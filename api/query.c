/* The table of query parameters. Loop thread. */
#include "api/query.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "daemon/store/read.h"

enum {
    WAIT_MAX_SECONDS = 3600
};

bool parse_whole(const char *text, int64_t *out) {
    if (!*text || text[strspn(text, "0123456789")])
        return false;
    errno = 0;
    *out = strtoll(text, NULL, 10);
    return errno == 0;
}

static bool read_after(struct query *query, const char *text) {
    return parse_whole(text, &query->after);
}

static bool read_limit(struct query *query, const char *text) {
    return parse_whole(text, &query->limit) && query->limit > 0;
}

static bool read_max_points(struct query *query, const char *text) {
    return parse_whole(text, &query->max_points) && query->max_points > 0;
}

static bool read_wait(struct query *query, const char *text) {
    char *end;
    double seconds = strtod(text, &end);
    query->wait_seconds = fmin(seconds, WAIT_MAX_SECONDS);
    return end != text && !*end && seconds >= 0 && isfinite(seconds);
}

static bool read_dry_run(struct query *query, const char *text) {
    query->dry_run = strcmp(text, "true") == 0;
    return query->dry_run || strcmp(text, "false") == 0;
}

static bool read_purge(struct query *query, const char *text) {
    query->purge = strcmp(text, "true") == 0;
    return query->purge || strcmp(text, "false") == 0;
}

static bool read_format(struct query *query, const char *text) {
    query->csv = strcmp(text, "csv") == 0;
    return query->csv || strcmp(text, "json") == 0;
}

static bool read_export_format(struct query *query, const char *text) {
    static const char *const names[] = {
        [EXPORT_SAFETENSORS] = "safetensors",
        [EXPORT_ONNX] = "onnx",
        [EXPORT_HUGGINGFACE] = "huggingface",
        [EXPORT_PEFT] = "peft",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(text, names[i]) == 0) {
            query->export_format = (enum export_format)i;
            return true;
        }
    }
    return false;
}

static bool read_output(struct query *query, const char *text) {
    query->embedding = strcmp(text, "embedding") == 0;
    return query->embedding || strcmp(text, "prediction") == 0;
}

bool query_is_checkpoint(const char *text) {
    return strcmp(text, "latest") == 0 || strcmp(text, "best") == 0 ||
           parse_whole(text, &(int64_t){0});
}

static bool read_checkpoint(struct query *query, const char *text) {
    return query_is_checkpoint(text) &&
           text_format(query->checkpoint, sizeof query->checkpoint, "%s", text);
}

static bool read_version(struct query *query, const char *text) {
    return parse_whole(text, &query->version) && query->version > 0;
}

static bool read_threshold(struct query *query, const char *text) {
    char *end;
    query->threshold = strtod(text, &end);
    return end != text && !*end && query->threshold >= 0 && query->threshold <= 1;
}

static bool read_name(struct query *query, const char *text) {
    query->name = json_string(text);
    return query->name != NULL;
}

/* "none" becomes the empty parent of a job that is no trial. */
static bool read_parent(struct query *query, const char *text) {
    query->parent = json_string(strcmp(text, "none") == 0 ? "" : text);
    return *text && query->parent;
}

static bool has_only_name_characters(const char *text, const char *others) {
    for (const char *at = text; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("_-./@", *at) && !strchr(others, *at))
            return false;
    return true;
}

static bool read_sort(struct query *query, const char *text) {
    const char *slash = strchr(text, '/');
    query->sort = json_string(text);
    return slash && slash > text && slash[1] && has_only_name_characters(text, "");
}

static bool read_after_name(struct query *query, const char *text) {
    query->after_name = json_string(text);
    return query->after_name != NULL;
}

static bool read_state(struct query *query, const char *text) {
    enum job_state state;
    query->state = job_state_find(text, &state) ? job_state_name(state) : NULL;
    return query->state != NULL;
}

static bool read_split(struct query *query, const char *text) {
    query->split = json_string(text);
    return *text && query->split;
}

static bool read_label(struct query *query, const char *text) {
    size_t length = strcspn(text, "=");
    if (!query->labels)
        query->labels = json_object();
    return length > 0 && text[length] && json_object_size(query->labels) < LABEL_FILTERS_MAX &&
           !json_object_getn(query->labels, text, length) &&
           json_object_setn_new(query->labels, text, length, json_string(text + length + 1)) == 0;
}

static bool read_names(struct query *query, const char *text) {
    query->names = json_array();
    if (!has_only_name_characters(text, ","))
        return false;
    do {
        size_t length = strcspn(text, ",");
        if (length == 0 || json_array_append_new(query->names, json_stringn(text, length)) != 0)
            return false;
        text += length;
    } while (*text++);
    return true;
}

static const struct {
    const char *name;
    bool (*read)(struct query *query, const char *text);
    const char *expected;
    enum parameter flag;
    bool repeats;
} parameters[] = {
    {"after", read_after, "the `next` of an earlier answer", QUERY_AFTER},
    {"limit", read_limit, "a whole number from 1", QUERY_LIMIT},
    {"wait", read_wait, "a number of seconds", QUERY_WAIT},
    {"dry_run", read_dry_run, "true or false", QUERY_DRY_RUN},
    {"purge", read_purge, "true or false", QUERY_PURGE},
    {"state", read_state, "queued, running, paused, succeeded, failed or cancelled", QUERY_STATE},
    {"label", read_label, "key=value, for at most 8 different keys", QUERY_LABEL, true},
    {"split", read_split, "a split, such as train or val", QUERY_SPLIT},
    {"names", read_names, "metric names with commas between them", QUERY_NAMES},
    {"max_points", read_max_points, "a whole number from 1", QUERY_MAX_POINTS},
    {"format", read_format, "json or csv", QUERY_FORMAT},
    {"format", read_export_format, "safetensors, onnx, huggingface or peft", QUERY_EXPORT_FORMAT},
    {"checkpoint", read_checkpoint, "a step, latest or best", QUERY_CHECKPOINT},
    {"output", read_output, "prediction or embedding", QUERY_OUTPUT},
    {"after", read_after_name, "the `next` of an earlier answer", QUERY_AFTER_NAME},
    {"threshold", read_threshold, "a probability from 0 to 1", QUERY_THRESHOLD},
    {"version", read_version, "a whole number from 1", QUERY_VERSION},
    {"name", read_name, "a job's name", QUERY_NAME},
    {"parent", read_parent, "the id of a sweep, or none", QUERY_PARENT},
    {"sort", read_sort, "a split and a metric, as in val/auc", QUERY_SORT},
};

static bool fail_unknown(unsigned accepted, const char *name, struct error *error) {
    error_set_key(error, "", name, "unknown query parameter");
    error_set_hint(error, "this route takes%s", accepted ? "" : " none");
    const char *separator = " ";
    for (size_t i = 0; i < COUNT_OF(parameters); i++) {
        if (accepted & parameters[i].flag) {
            text_append(error->hint, sizeof error->hint, "%s%s", separator, parameters[i].name);
            separator = ", ";
        }
    }
    return false;
}

bool query_add(struct query *query, unsigned accepted, const char *name, const char *value,
               struct error *error) {
    for (size_t i = 0; i < COUNT_OF(parameters); i++) {
        if (!(accepted & parameters[i].flag) || strcmp(parameters[i].name, name) != 0)
            continue;
        if (query->given & parameters[i].flag && !parameters[i].repeats)
            return fail_key(error, "", name, "is given twice");
        query->given |= parameters[i].flag;
        return parameters[i].read(query, value) ||
               fail_key(error, "", name, "expected %s, not \"%s\"", parameters[i].expected, value);
    }
    return fail_unknown(accepted, name, error);
}

void query_done(struct query *query) {
    json_decref(query->split);
    json_decref(query->after_name);
    json_decref(query->name);
    json_decref(query->parent);
    json_decref(query->sort);
    json_decref(query->labels);
    json_decref(query->names);
}

size_t query_limit(const struct query *query, size_t by_default, size_t most) {
    return size_min(query->limit ? (size_t)query->limit : by_default, most);
}
