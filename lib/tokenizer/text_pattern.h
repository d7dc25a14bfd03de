/* What Replace and Split look for: a string or a regular expression. */
#pragma once

#include <jansson.h>

#include "tokenizer/token_work.h"

/* It has one of the two. */
struct text_pattern {
    char *literal;
    pcre2_code *regex;
};

/* Reads {"String": ...} or {"Regex": ...}, the value of `pattern` in the part at `path`. */
bool text_pattern_read(struct text_pattern *pattern, json_t *value, const char *path,
                       struct error *error);
void text_pattern_done(struct text_pattern *pattern);

/* The matches in one text, from left to right. Zeroed but for the text, it is before the first. */
struct text_search {
    struct text_view text;
    struct text_range match;
    bool found;
};

/* Moves to the next match, which may be empty, or clears `found` if there is none. */
bool text_pattern_next(const struct text_pattern *pattern, struct text_search *search,
                       struct token_work *work);
