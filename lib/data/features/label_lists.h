/* A target whose cells list any number of labels, as "billing|refund" does. An empty cell has none.
 * Any thread. */
#pragma once

#include "data/features/fit.h"

/* The separator that the spec declares for the target or that its cells show, or NULL if each cell
 * is one class. A guess adds to `warnings`. `pretrained` may be NULL. */
const char *label_lists_separator(const struct table *table, const struct table_column *target,
                                  const struct table_spec *spec,
                                  const struct pretrained_inputs *pretrained, json_t *warnings);

/* The target's "labels", "shares" and "separator". The labels are those of the whole table, or a
 * trained model's. */
json_t *label_lists_fit(const struct fitting *fitting, const char *separator, struct error *error);

/* For each of the target's labels, how many of the `rows` list it. The caller frees it. */
size_t *label_lists_count(const struct target *target, const struct table *table,
                          const struct table_column *column, const struct row_set *rows);

/* Unless `out` is NULL, out[the target's labels] = 1 for each that `cell` lists, and otherwise 0.
 * Returns false if it lists one that the target lacks. */
bool label_list_read(float *out, const struct target *target, const char *cell);
