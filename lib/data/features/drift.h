/* Drift: rows to predict for that are unlike those which the model was trained on. Its answers for
 * them are guesses, and often the export is what has changed. Any thread. */
#pragma once

#include "data/features/encoding.h"
#include "data/row_set.h"

/* The `ranges` of an encoder, as a new array. For each of `features` it has the number of `rows` in
 * which that is missing, and then, for numbers and dates, their least and their greatest. */
json_t *drift_fit(const json_t *features, const struct table *table, const struct row_set *rows);

/* Appends warnings about missing cells and numbers out of range. An encoder without ranges gives
 * none. Unknown categories are among those of encoding_warn. */
void drift_warn(const struct encoding *encoding, json_t *warnings);
