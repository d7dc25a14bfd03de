/* The regular expressions of a spec. Each must match a whole name, within a limit on its work. */
#pragma once

#include <jansson.h>

#include "base/error.h"

enum {
    PATTERNS_MAX = 64,
    PARAM_NAME_MAX = 512
};

struct pattern;

/* Compiles the string `value`, found at `path` in the spec. Any number of threads may use it. */
struct pattern *pattern_new(json_t *value, const char *path, struct error *error);
void pattern_free(struct pattern *pattern);

const char *pattern_text(const struct pattern *pattern);
const char *pattern_path(const struct pattern *pattern);
size_t pattern_group_count(const struct pattern *pattern);

bool pattern_match(const struct pattern *pattern, const char *name, bool *matched,
                   struct error *error);

/* If `name` matches, replaces it with `replacement`, in which \1, $1 and ${1} stand for a group. */
bool pattern_rewrite(const struct pattern *pattern, const char *replacement,
                     char name[PARAM_NAME_MAX], bool *matched, struct error *error);

/* The rules [regex, text or null] that `rename` lists. A zeroed struct has none. */
struct renames {
    struct pattern *patterns[PATTERNS_MAX];
    const char *replacements[PATTERNS_MAX]; /* NULL removes; borrowed from the spec */
    size_t count;
};

/* `list` has at most PATTERNS_MAX items, or is NULL. */
bool renames_read(struct renames *renames, json_t *list, const char *path, struct error *error);
void renames_done(struct renames *renames);

/* Sets `*removed` if a null rule matches `name`, and otherwise gives it in `renamed` after each of
 * the other rules in turn. Unless `used` is NULL, it sets the item of each rule that matches. */
bool renames_apply(const struct renames *renames, const char *name, char renamed[PARAM_NAME_MAX],
                   bool *removed, bool *used, struct error *error);

/* The JSON Schema of a pattern, and of one rule of renames; see base/schema.h. */
json_t *pattern_schema(void);
json_t *rename_schema(void);
