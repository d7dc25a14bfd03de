/* Looks up a string in a list of categories, classes or items, however its value is spelled. A
 * vocabulary is immutable, so any thread may read it. */
#pragma once

#include <jansson.h>
#include <stddef.h>
#include <stdint.h>

#define NO_CATEGORY SIZE_MAX

struct vocabulary;

/* Borrows `categories`, an array of strings, which must not change. NULL counts as an empty one. */
struct vocabulary *vocabulary_new(const json_t *categories);
void vocabulary_free(struct vocabulary *vocabulary);

/* These give an index in `categories`, or NO_CATEGORY. `text` need not end with a NUL. */

/* Finds the exact spelling. */
size_t vocabulary_find_exact(const struct vocabulary *vocabulary, const char *text, size_t length);

/* Finds the exact spelling, or else, for digits followed by ".0", those digits. Some tools write
 * the id 7 as 7.0 once its column has a missing value. */
size_t vocabulary_find_spelled(const struct vocabulary *vocabulary, const char *text,
                               size_t length);

/* Finds the only category that has the same value; see category_value.h. */
size_t vocabulary_find_value(const struct vocabulary *vocabulary, const char *text, size_t length);

/* Tries those rules in order, and returns the first match. */
size_t vocabulary_find(const struct vocabulary *vocabulary, const char *text, size_t length);

/* The same for a JSON string, number or boolean. */
size_t vocabulary_find_json(const struct vocabulary *vocabulary, const json_t *value);
