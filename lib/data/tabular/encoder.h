/* A table's preprocessing: what turns raw cells into a model's fields. It is fitted on training
 * rows, and stored with the weights as JSON, of which this is the typed view. Immutable.
 *
 * Each feature adds, in order, to the field `inputs` and to the field `categories`:
 *
 *   numeric, boolean  With x rounded to float32 and z = (x - center) / spread, the input
 *                     z / sqrt(1 + (z / limit)^2), or 0 if it is missing. With `marks_missing`, an
 *                     input that is 1 if it is missing. With edges, the id 1 + the number of edges
 *                     that are at most x.
 *   date              The same for its Unix seconds, not rounded; then for each of `date_cycles`
 *                     the id 1 + floor(parts * the fractional part of x / seconds).
 *   categorical       The id 1 + the word's index in `words`, where "" stands for a missing cell,
 *                     or 1 + its 32-bit MurmurHash3, with seed 0, modulo `hash_buckets`. With a
 *                     `separator`, `slots` ids: those of the first items that are not empty once
 *                     the spaces around them are gone, then NO_ID. No item at all counts as one
 *                     missing cell.
 *   text              As `length` inputs, its first bytes and then NO_ID. It is the only feature.
 *
 * Whatever is missing or unknown, and has no id by these rules, has id 0. */
#pragma once

#include <float.h>
#include <math.h>

#include "base/field.h"
#include "data/csv/table.h"

enum feature_type {
    FEATURE_NUMERIC,
    FEATURE_BOOLEAN,
    FEATURE_DATE,
    FEATURE_CATEGORICAL,
    FEATURE_TEXT,
    FEATURE_IGNORED, /* only in a spec */
};

/* As a spec spells them; ends with NULL. */
extern const char *const feature_type_names[];
enum cell_type feature_cell_type(enum feature_type type);

/* A cell of numbers or dates, as a feature takes it. */
static inline double feature_number(const struct table *table, const struct table_column *column,
                                    size_t row) {
    double x = table_number(table, column, row);
    if (!column->wide || column->type == CELL_DATE)
        return x;
    return fabs(x) > FLT_MAX ? copysign(FLT_MAX, x) : (float)x;
}

struct date_cycle {
    double seconds;
    size_t parts;
};

enum {
    DATE_CYCLES = 3,
    SLOTS_MAX = 64,
};

/* The month, near enough; the day of the week; the hour. */
extern const struct date_cycle date_cycles[DATE_CYCLES];

struct feature {
    const char *name;
    enum feature_type type;

    double center, spread, limit;
    bool marks_missing;
    double *edges; /* ascending */
    size_t edge_count;

    json_t *words; /* an array of strings, or NULL if it is hashed */
    size_t hash_buckets;
    const char *separator; /* or NULL */
    size_t slots;

    size_t length; /* of text */
};

struct target {
    const char *name;
    enum feature_type type; /* how its cells are read */

    /* For classes: arrays of their spellings, of their shares of the training rows and, unless the
     * cells are text, of their values. Of two classes, the second is the positive one. */
    json_t *labels, *shares, *values;
    /* For a number, which has no labels: its mean and standard deviation. */
    double center, spread;
};

struct encoder {
    json_t *json;
    struct feature *features;
    size_t feature_count;
    struct target target;
    json_t *style; /* of the table that it was fitted on */
    size_t rows;   /* likewise */

    struct field fields[FIELD_COUNT];
    struct id_column *id_columns;
};

/* Reads a copy of `json`. Anything wrong with it is ERROR_CORRUPT. */
struct encoder *encoder_new(const json_t *json, struct error *error);
void encoder_free(struct encoder *encoder);

static inline size_t encoder_classes(const struct encoder *encoder) {
    return json_array_size(encoder->target.labels);
}

/* Its feature of text, or NULL. */
static inline const struct feature *encoder_text(const struct encoder *encoder) {
    return encoder->features->type == FEATURE_TEXT ? encoder->features : NULL;
}

/* Asks for the features' columns, and for the target's too if `labelled`. The caller frees
 * `columns`, which has room for `spare` more. */
struct table_request encoder_request(const struct encoder *encoder, bool labelled, size_t spare,
                                     struct column_request **columns);
