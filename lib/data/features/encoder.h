/* A table's preprocessing: what turns raw cells into a model's fields. It is fitted on training
 * rows, and stored with the weights as JSON, of which this is the typed view. Immutable.
 *
 * Each feature adds, in order, to the field `inputs` and to the field `categories`:
 *
 *   numeric, boolean  With x as feature_number gives it and z = (x - center) / spread, the input
 *                     z / sqrt(1 + (z / limit)^2), or 0 if it is missing. With `marks_missing`, an
 *                     input that is 1 if it is missing. With edges, the id 1 + the number of edges
 *                     that are at most x. Its `knots` add nothing, but a layer may read them.
 *   date              The same for its Unix seconds; then the ids 1 + each calendar_part.
 *   categorical       The id 1 + the index that vocabulary_find gives in the list `words`, where ""
 *                     stands for a missing cell. Or 1 + a 32-bit MurmurHash3, with seed 0, modulo
 *                     `hash_buckets`: that of the category's value if it has one, or else its own.
 *                     With a `separator`, `slots` ids: those of the first items that are not empty
 *                     once the spaces around them are gone, then NO_ID. No item at all counts as
 *                     one missing cell.
 *   ngrams            Two columns of ids, as ngrams.h says, each with `hash_buckets` of them.
 *   text              As `length` inputs, its first bytes and then NO_ID. It is the only feature.
 *
 * An encoder that is `tokenized` differs. Its first features are texts, and their tokens are the
 * inputs; see token_rows.h. What the other features would add to `inputs` goes to `numbers`.
 *
 * Whatever is missing or unknown, and has no id by these rules, has id 0.
 *
 * A model is always given the inputs that it was trained on, so the JSON has a `version`. Version 2
 * lacks only n-grams and knots, and is what an encoder without them is written as. Without a
 * version it is version 1, which differs so:
 *
 *   numeric, boolean  A number beyond float32 is the largest float32.
 *   date              For each of `date_cycles` the id 1 + floor(parts * the fractional part of
 *                     x / seconds), which often is not the true month, weekday or hour.
 *   categorical       Categories are found by vocabulary_find_spelled, and hashed as they stand. */
#pragma once

#include <float.h>
#include <math.h>

#include "base/field.h"
#include "data/features/calendar.h"
#include "data/features/ngrams.h"
#include "data/table/table.h"
#include "data/vocabulary.h"
#include "tokenizer/tokenizer.h"

enum {
    ENCODER_VERSION = 3
};

enum feature_type {
    FEATURE_NUMERIC,
    FEATURE_BOOLEAN,
    FEATURE_DATE,
    FEATURE_CATEGORICAL,
    FEATURE_TEXT,
    FEATURE_NGRAMS,
    FEATURE_IGNORED, /* only in a spec */
};

/* As a spec spells them; ends with NULL. */
extern const char *const feature_type_names[];
enum cell_type feature_cell_type(enum feature_type type);

/* How a feature takes a cell's number. */
enum number_precision {
    NUMBER_FLOAT,         /* rounded to float32, and missing if that is infinite */
    NUMBER_DOUBLE,        /* as it is, within the feature's bound: dates and `wide` numbers */
    NUMBER_CLAMPED_FLOAT, /* the numbers of version 1 */
    NUMBER_UNBOUNDED,     /* the dates of version 1 */
};

#define WIDE_NUMBER_MAX 1e100   /* its square in standard units is still a double */
#define DATE_SECONDS_MAX 0x1p52 /* it is still an int64_t */

struct date_cycle {
    double seconds;
    size_t parts;
};

enum {
    DATE_CYCLES = CALENDAR_PARTS,
    SLOTS_MAX = 64,
};

/* For each calendar_part. */
extern const struct date_cycle date_cycles[DATE_CYCLES];

struct feature {
    const char *name;
    enum feature_type type;

    double center, spread, limit;
    bool marks_missing;
    bool wide; /* kept as doubles, since float32 would merge distinct values */
    enum number_precision precision;
    double *edges; /* ascending */
    size_t edge_count;
    float *knots; /* scaled as its input is */
    size_t knot_count;

    json_t *categories;            /* an array of strings, or NULL if it is hashed */
    struct vocabulary *vocabulary; /* of those */
    size_t hash_buckets;
    const char *separator; /* or NULL */
    size_t slots;

    size_t length; /* of text or n-grams */
    struct ngram_layout ngrams;
};

/* The input that a feature gives for a number that is not missing. */
static inline float feature_scale(const struct feature *feature, double x) {
    const double z = (x - feature->center) / feature->spread, beyond = z / feature->limit;
    return (float)(z / sqrt(1 + beyond * beyond));
}

/* Whether its cells are turned into ids, and give no inputs. */
static inline bool feature_is_of_ids(const struct feature *feature) {
    return feature->type == FEATURE_CATEGORICAL || feature->type == FEATURE_NGRAMS;
}

static inline double feature_bound(const struct feature *feature) {
    return feature->type == FEATURE_DATE ? DATE_SECONDS_MAX : WIDE_NUMBER_MAX;
}

static inline double number_clamp(double x, double bound) {
    return fabs(x) > bound ? copysign(bound, x) : x;
}

/* A cell of numbers or dates, as the feature takes it. NaN if it is missing. */
static inline double feature_number(const struct feature *feature, double cell) {
    static const double float_overflow = 0x1.ffffffp127; /* the least that rounds to infinity */
    if (feature->precision == NUMBER_UNBOUNDED)
        return cell;
    if (feature->precision == NUMBER_DOUBLE)
        return number_clamp(cell, feature_bound(feature));
    if (feature->precision == NUMBER_FLOAT && fabs(cell) >= float_overflow)
        return NAN;
    return (float)number_clamp(cell, FLT_MAX);
}

struct target {
    const char *name;
    enum feature_type type; /* how its cells are read */

    /* For classes: arrays of their spellings, of their shares of the training rows and, unless the
     * cells are text, of their values. Of two classes, the second is the positive one. */
    json_t *labels, *shares, *values;
    bool positive_is_rarer; /* nothing else has decided that */
    /* Unless it is NULL, a cell lists any number of the labels; see label_lists.h. */
    const char *separator;
    struct vocabulary *vocabulary; /* with that: of the labels */
    /* For a number, which has no labels: its mean and standard deviation. */
    double center, spread;
    bool wide; /* kept as doubles, since float32 would merge distinct values */
};

/* Reads what fit_target gave, which is not trusted, into a zeroed `target` that borrows from it. It
 * needs target_done even if this fails, and `error` is set only if a key is at fault. */
bool target_read(struct target *target, json_t *object, struct error *error);
void target_done(struct target *target);

/* The field of its labels. */
struct field target_field(const struct target *target);

/* Sets the error for a cell that has a label which the target lacks. Returns false. */
bool target_refuse_cell(const struct target *target, const struct table *table,
                        const struct table_column *column, size_t row, struct error *error);

/* What is subtracted from a target to give the model's label, and added to the model's output. */
static inline double target_offset(const struct target *target) {
    return target->wide ? target->center : 0;
}

/* The index of `number` among a target's `values`, or NO_CATEGORY. */
size_t target_find_number(const json_t *values, double number);

struct encoder {
    json_t *json;
    size_t version;
    struct feature *features;
    size_t feature_count, text_count;
    bool tokenized;
    const struct tokenizer *tokenizer; /* NULL unless it is that */
    size_t token_types;
    struct target target;
    json_t *style;  /* of the table that it was fitted on */
    size_t rows;    /* of that table */
    json_t *ranges; /* of the features in those rows, as drift.h has them, or NULL */

    struct field fields[FIELD_COUNT];
    struct id_column *id_columns;
    struct number_column *number_columns;
};

/* The oldest version that has all of some features, as fit.h gives them. */
size_t encoder_version_for(const json_t *features);

/* Keeps a reference to `json`, which nobody may change from then on, and borrows `tokenizer`, which
 * may be NULL. A newer version is ERROR_UNSUPPORTED, and anything else that is wrong with it is
 * ERROR_CORRUPT. */
struct encoder *encoder_new(const json_t *json, const struct tokenizer *tokenizer,
                            struct error *error);
void encoder_free(struct encoder *encoder);

static inline size_t encoder_classes(const struct encoder *encoder) {
    return json_array_size(encoder->target.labels);
}

/* The field that its numbers go to. */
static inline size_t encoder_number_field(const struct encoder *encoder) {
    return encoder->tokenized ? FIELD_NUMBERS : FIELD_INPUTS;
}

/* Its first feature of text, or NULL. */
static inline const struct feature *encoder_text(const struct encoder *encoder) {
    return encoder->features->type == FEATURE_TEXT ? encoder->features : NULL;
}

/* Makes a request for the features' columns, and for the target's too if `with_target`. The caller
 * frees `columns`, which has room for `spare` more. */
struct table_request encoder_request(const struct encoder *encoder, bool with_target, size_t spare,
                                     struct column_request **columns);
