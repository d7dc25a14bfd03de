/* Regular expressions over parameter names, on PCRE2. Any thread. */
#include "params/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

#include "base/keys.h"
#include "base/memory.h"
#include "base/schema.h"
#include "base/text.h"

/* Limits on matching. They are far above what a reasonable pattern needs on a name, and take only
 * microseconds to reach. */
enum {
    MATCH_LIMIT = 2000,
    HEAP_LIMIT_KIB = 1024,
    GROUPS_MAX = 10
};

struct pattern {
    char *text;
    struct key_path path;
    pcre2_code *code;
    pcre2_match_context *limits;
};

static const struct key text_key = {.type = KEY_TEXT, .max = 1024};

struct pattern *pattern_new(json_t *value, const char *path, struct error *error) {
    const char *text;
    if (!keys_read_value(value, path, &text_key, &text, error))
        return NULL;
    int status;
    PCRE2_SIZE offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED,
                      PCRE2_ANCHORED | PCRE2_ENDANCHORED | PCRE2_NEVER_UTF, &status, &offset, NULL);
    if (!code) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(status, reason, sizeof reason);
        error_set_key(error, path, "", "\"%s\" is not a regular expression: %s at offset %zu", text,
                      (const char *)reason, offset);
        return NULL;
    }
    struct pattern *pattern = memory_new(1, sizeof *pattern);
    *pattern = (struct pattern){text_new("%s", text), key_path("%s", path), code,
                                pcre2_match_context_create(NULL)};
    if (!pattern->limits)
        abort();
    pcre2_set_match_limit(pattern->limits, MATCH_LIMIT);
    pcre2_set_heap_limit(pattern->limits, HEAP_LIMIT_KIB);
    return pattern;
}

void pattern_free(struct pattern *pattern) {
    if (!pattern)
        return;
    pcre2_match_context_free(pattern->limits);
    pcre2_code_free(pattern->code);
    free(pattern->text);
    free(pattern);
}

const char *pattern_text(const struct pattern *pattern) {
    return pattern->text;
}

const char *pattern_path(const struct pattern *pattern) {
    return pattern->path.text;
}

size_t pattern_group_count(const struct pattern *pattern) {
    uint32_t count;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_CAPTURECOUNT, &count);
    return count;
}

/* The start and end of each of the first groups; those that took no part are empty. */
struct capture_groups {
    size_t bounds[GROUPS_MAX][2];
};

static bool match(const struct pattern *pattern, const char *name, bool *matched,
                  struct capture_groups *groups, struct error *error) {
    pcre2_match_data *data = pcre2_match_data_create(GROUPS_MAX, NULL);
    if (!data)
        abort();
    int status = pcre2_match(pattern->code, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0, data,
                             pattern->limits);
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(data);
    size_t found = status == 0 ? GROUPS_MAX : status > 0 ? (size_t)status : 0;
    *groups = (struct capture_groups){0};
    for (size_t i = 0; i < found; i++)
        if (bounds[2 * i] < bounds[2 * i + 1])
            memcpy(groups->bounds[i], &bounds[2 * i], sizeof groups->bounds[i]);
    pcre2_match_data_free(data);

    *matched = status >= 0;
    return *matched || status == PCRE2_ERROR_NOMATCH ||
           fail_key(error, pattern->path.text, "", "\"%s\" takes too much work to match against %s",
                    pattern->text, name);
}

bool pattern_match(const struct pattern *pattern, const char *name, bool *matched,
                   struct error *error) {
    struct capture_groups groups;
    return match(pattern, name, matched, &groups, error);
}

/* The length of the reference to a group that `text` starts with, or 0. */
static size_t read_reference(const char *text, size_t *group) {
    size_t braced = text[0] == '$' && text[1] == '{';
    if ((text[0] != '$' && text[0] != '\\') || !isdigit((unsigned char)text[1 + braced]) ||
        (braced && text[3] != '}'))
        return 0;
    *group = (size_t)(text[1 + braced] - '0');
    return 2 + 2 * braced;
}

bool pattern_rewrite(const struct pattern *pattern, const char *replacement,
                     char name[PARAM_NAME_MAX], bool *matched, struct error *error) {
    struct capture_groups groups;
    if (!match(pattern, name, matched, &groups, error))
        return false;
    if (!*matched)
        return true;
    char result[PARAM_NAME_MAX] = "";
    for (const char *at = replacement; *at;) {
        size_t group = 0, length = read_reference(at, &group);
        if (group > pattern_group_count(pattern))
            return fail_key(error, pattern->path.text, "", "\"%s\" has no group %zu", pattern->text,
                            group);
        const size_t *bounds = groups.bounds[group];
        if (!text_append(result, sizeof result, "%.*s", length ? (int)(bounds[1] - bounds[0]) : 1,
                         length ? name + bounds[0] : at))
            return fail_key(error, pattern->path.text, "", "makes the name %s too long", name);
        at += length ? length : 1;
    }
    memcpy(name, result, sizeof result);
    return true;
}

bool renames_read(struct renames *renames, json_t *list, const char *path, struct error *error) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        struct key_path place = key_path("%s[%zu]", path, i);
        const json_t *rule = json_array_get(list, i), *replacement = json_array_get(rule, 1);
        if (json_array_size(rule) != 2 ||
            !(json_is_string(replacement) || json_is_null(replacement)))
            return fail_key(error, place.text, "", "expected [regex, new name] or [regex, null]");
        renames->patterns[i] = pattern_new(json_array_get(rule, 0), place.text, error);
        if (!renames->patterns[i])
            return false;
        renames->replacements[renames->count++] = json_string_value(replacement);
    }
    return true;
}

void renames_done(struct renames *renames) {
    for (size_t i = 0; i < renames->count; i++)
        pattern_free(renames->patterns[i]);
}

bool renames_apply(const struct renames *renames, const char *name, char renamed[PARAM_NAME_MAX],
                   bool *removed, bool *used, struct error *error) {
    *removed = false;
    for (size_t i = 0; !*removed && i < renames->count; i++) {
        if (!renames->replacements[i] && !pattern_match(renames->patterns[i], name, removed, error))
            return false;
        if (used)
            used[i] |= *removed;
    }
    if (!text_format(renamed, PARAM_NAME_MAX, "%s", name) && !*removed)
        return fail(error, ERROR_BAD_SPEC, "the name %.64s... is too long", renamed);
    for (size_t i = 0; !*removed && i < renames->count; i++) {
        bool matched = false;
        if (renames->replacements[i] &&
            !pattern_rewrite(renames->patterns[i], renames->replacements[i], renamed, &matched,
                             error))
            return false;
        if (used)
            used[i] |= matched;
    }
    return true;
}

json_t *pattern_schema(void) {
    return schema_value(&text_key);
}

json_t *rename_schema(void) {
    json_t *rule = schema_list(NULL, 2, 2);
    json_object_set_new(rule, "prefixItems",
                        json_pack("[o{s:[ss]}]", pattern_schema(), "type", "string", "null"));
    return rule;
}
