/* Borrowed UTF-8 with a size. Wherever characters are read from one, it is known to be valid. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct text_view {
    const char *bytes;
    size_t size;
};

/* A stretch of a text, in bytes. */
struct text_range {
    size_t start, end;
};

static inline struct text_view view_of(const char *text) {
    return (struct text_view){text, strlen(text)};
}

static inline struct text_view view_slice(struct text_view text, size_t start, size_t end) {
    return (struct text_view){text.bytes + start, end - start};
}

static inline bool view_starts_with(struct text_view text, struct text_view prefix) {
    return text.size >= prefix.size && memcmp(text.bytes, prefix.bytes, prefix.size) == 0;
}

static inline bool is_continuation_byte(char byte) {
    return (byte & 0xc0) == 0x80;
}

/* Returns the character at `*at`, and moves past it. */
static inline int32_t view_next(struct text_view text, size_t *at) {
    int32_t lead = (unsigned char)text.bytes[(*at)++];
    if (lead < 0x80)
        return lead;
    int more = 1 + (lead >= 0xe0) + (lead >= 0xf0);
    int32_t c = lead & 0x3f >> more;
    while (more--)
        c = c << 6 | (text.bytes[(*at)++] & 0x3f);
    return c;
}

/* Returns the character before `*at`, and moves to its start. */
static inline int32_t view_previous(struct text_view text, size_t *at) {
    do
        --*at;
    while (is_continuation_byte(text.bytes[*at]));
    size_t start = *at;
    return view_next(text, &start);
}

static inline size_t view_character_end(struct text_view text, size_t at) {
    (void)view_next(text, &at);
    return at;
}

/* The end of the run of characters from `at` on that pass the test. */
static inline size_t view_skip(struct text_view text, size_t at, bool (*test)(int32_t c)) {
    for (size_t next = at; at < text.size && test(view_next(text, &next));)
        at = next;
    return at;
}

/* The start of the run of such characters that ends the text. */
static inline size_t view_skip_back(struct text_view text, bool (*test)(int32_t c)) {
    size_t at = text.size;
    for (size_t previous = at; at > 0 && test(view_previous(text, &previous));)
        at = previous;
    return at;
}
