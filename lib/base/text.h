/* Small string helpers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* Like snprintf, for text that may be cut short. Returns whether all of it fitted. */
bool text_format(char *buffer, size_t size, const char *format, ...) PRINTF_LIKE(3, 4);
bool text_append(char *buffer, size_t size, const char *format, ...) PRINTF_LIKE(3, 4);

/* A formatted string that the caller frees. Aborts without memory. */
char *text_new(const char *format, ...) PRINTF_LIKE(1, 2);

/* What follows `prefix` in `text`, or NULL if it does not start so. */
const char *text_after(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);

bool text_is_utf8(const char *text, size_t size);

/* The edit distance, ignoring case, between the first 63 bytes of each. */
size_t text_distance(const char *a, const char *b);
/* Whether one could be a slip for the other, and so is worth suggesting. */
bool text_is_near(const char *a, const char *b);

/* The start of the line after the one that `text` is in, or the end of the text. Lines end in LF,
 * CRLF or CR. */
char *text_next_line(const char *text);
