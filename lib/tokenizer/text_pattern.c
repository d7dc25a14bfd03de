/* Searching texts for a file's patterns. Any thread.
 *
 * PCRE2's own match limit starts afresh at each position and does not count plain scanning, so it
 * would allow quadratic time. A callout before each item of the expression counts instead. */
#include "tokenizer/text_pattern.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"
#include "tokenizer/part.h"
#include "tokenizer/regex_syntax.h"

enum {
    COMPILE_OPTIONS = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C |
                      PCRE2_AUTO_CALLOUT | PCRE2_NO_START_OPTIMIZE,
    HEAP_LIMIT_KIB = 32 << 10,
};

static bool compile_translated(struct text_pattern *pattern, struct text_view regex,
                               struct error *error) {
    int status;
    PCRE2_SIZE offset;
    pattern->regex =
        pcre2_compile((PCRE2_SPTR)regex.bytes, regex.size, COMPILE_OPTIONS, &status, &offset, NULL);
    if (pattern->regex)
        return true;
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(status, reason, sizeof reason);
    return fail(error, ERROR_BAD_SPEC, "is not a regular expression: %s", (const char *)reason);
}

static bool compile(struct text_pattern *pattern, const char *regex, struct error *error) {
    struct text_buffer buffer = {.allowance_bytes = SIZE_MAX};
    struct text_view translated;
    bool ok = regex_translate(&buffer, regex, error) &&
              text_buffer_take(&buffer, &translated, error) &&
              compile_translated(pattern, translated, error);
    free(buffer.memory.base);
    return ok;
}

bool text_pattern_read(struct text_pattern *pattern, json_t *value, const char *path,
                       struct error *error) {
    const json_t *literal = json_object_get(value, "String");
    const json_t *regex = json_object_get(value, "Regex");
    if (json_object_size(value) != 1 || !(literal || regex))
        return fail_key(error, path, "pattern", "expected {\"String\": ...} or {\"Regex\": ...}");
    struct text_view text;
    if (!part_read_text(literal ? literal : regex, path, "pattern", &text, error))
        return false;
    if (regex || text.size == 0)
        return compile(pattern, text.bytes, error) || fail_at(error, path, "pattern");
    pattern->literal = text_new("%s", text.bytes);
    return true;
}

void text_pattern_done(struct text_pattern *pattern) {
    free(pattern->literal);
    pcre2_code_free(pattern->regex);
}

static void find_literal(struct text_view literal, struct text_search *search) {
    struct text_view rest = view_slice(search->text, search->match.end, search->text.size);
    const char *at = memmem(rest.bytes, rest.size, literal.bytes, literal.size);
    search->found = at != NULL;
    if (at) {
        size_t start = (size_t)(at - search->text.bytes);
        search->match = (struct text_range){start, start + literal.size};
    }
}

/* Charges a step for the item, and one for each byte that was passed since the last. */
static int on_item(pcre2_callout_block *block, void *context) {
    struct token_work *work = context;
    size_t at = block->current_position;
    size_t steps = 1 + at - size_min(at, work->match_position);
    work->match_position = at;
    if (steps > work->match_steps_left)
        return PCRE2_ERROR_MATCHLIMIT;
    work->match_steps_left -= steps;
    return 0;
}

static void prepare_matching(struct token_work *work) {
    work->match = pcre2_match_data_create(1, NULL);
    work->match_limits = pcre2_match_context_create(NULL);
    if (!work->match || !work->match_limits)
        abort();
    pcre2_set_callout(work->match_limits, on_item, work);
    pcre2_set_heap_limit(work->match_limits, HEAP_LIMIT_KIB);
}

static bool find_regex(const pcre2_code *regex, struct text_search *search, size_t from,
                       struct token_work *work) {
    if (!work->match)
        prepare_matching(work);
    work->match_position = from;
    int status = pcre2_match(regex, (PCRE2_SPTR)search->text.bytes, search->text.size, from,
                             PCRE2_NO_UTF_CHECK, work->match, work->match_limits);
    search->found = status >= 0;
    if (search->found) {
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(work->match);
        search->match = (struct text_range){bounds[0], bounds[1]};
    }
    return search->found || status == PCRE2_ERROR_NOMATCH ||
           fail(work->error, ERROR_BAD_DATA,
                "a regular expression of the tokenizer takes too much work on this text");
}

bool text_pattern_next(const struct text_pattern *pattern, struct text_search *search,
                       struct token_work *work) {
    if (pattern->literal) {
        find_literal(view_of(pattern->literal), search);
        return true;
    }
    bool follows_match = search->found;
    size_t from = search->match.end;
    if (!find_regex(pattern->regex, search, from, work))
        return false;
    if (!follows_match || !search->found || search->match.end > from)
        return true;
    /* An empty match right after another match does not count. */
    search->found = false;
    return from == search->text.size ||
           find_regex(pattern->regex, search, view_character_end(search->text, from), work);
}
