/* The names of columns: making them from a header, finding them in any case, and suggesting one for
 * a name that is not there. Lists of names are JSON arrays of strings. Any thread. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "data/table/cell.h"

#define NO_COLUMN SIZE_MAX

static inline const char *names_at(const json_t *names, size_t index) {
    return json_string_value(json_array_get(names, index));
}

/* A new array of distinct names, as pandas makes them: an empty first cell gives "Unnamed: 0", and
 * a second "a" gives "a.1". */
json_t *names_from_header(const struct cell *cells, size_t count);
/* The same from an array of strings, which it trims. */
json_t *names_from_texts(const json_t *texts);
/* Whether it is such an "Unnamed: 0". */
bool name_is_made_up(const char *name);

/* Whether they are the same but for case, in the Latin, Greek and Cyrillic alphabets. */
bool names_match(const char *a, const char *b);

/* A form of the text that is the same for its accidental variants: another case, full width, curly
 * quotes, no-break spaces, a final period, and accents as characters of their own. The caller frees
 * it. */
char *name_skeleton(const char *name);

/* An index of the names, for names_find. A new reference. */
json_t *names_index(const json_t *names);
/* The position of `name`, or else of the only name that matches it, or NO_COLUMN. */
size_t names_find(const json_t *index, const char *name);

/* Sets where each of `names` is among `others`, as names_find does. */
void names_locate(const json_t *names, const json_t *others, size_t *positions);

/* Gives the error a hint that opens with `advice` and lists as many of the names as fit. */
void names_set_hint(const json_t *names, const char *advice, struct error *error);

/* The nearest of an array of names, or NULL if none is near enough to suggest. */
const char *names_nearest(const json_t *names, const char *name);
