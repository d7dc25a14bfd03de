/* The names of columns. Any thread. */
#pragma once

#include <stdint.h>

#include "data/table/cell.h"

#define NO_COLUMN SIZE_MAX

/* A new array of distinct names, as pandas makes them: an empty first cell gives "Unnamed: 0", and
 * a second "a" gives "a.1". */
json_t *names_from_header(const struct cell *cells, size_t count);
bool name_is_made_up(const char *name);

/* Whether they are the same but for case, in the Latin, Greek and Cyrillic alphabets. */
bool names_match(const char *a, const char *b);

/* What a word has in common with its slips: other case, full width, curly quotes, no-break spaces,
 * a final period, and accents as characters of their own. The caller frees it. */
char *name_skeleton(const char *name);

/* For looking names up in an array of them. A new reference. */
json_t *names_index(const json_t *names);
/* Where `name` is, or else the only one that matches it, or NO_COLUMN. */
size_t names_find(const json_t *index, const char *name);

/* The nearest of an array of names, or NULL if none is near enough to suggest. */
const char *names_nearest(const json_t *names, const char *name);
