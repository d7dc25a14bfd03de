/* The fields of a batch: the named, typed parts of every example. A dataset or a preprocessor
 * describes them, and an engine is built for them. base/feed.h delivers their values. */
#pragma once

#include <stdint.h>

#include "base/shape.h"

/* A field that the data lacks has no elements. */
enum {
    FIELD_INPUTS,
    FIELD_LABELS,     /* has rank 0 if an example has a single label */
    FIELD_CATEGORIES, /* the ids of a table's categories and bins */
    /* These go with inputs that are a pretrained model's tokens. */
    FIELD_NUMBERS,     /* the table's scaled numbers, which are otherwise the inputs */
    FIELD_TOKEN_TYPES, /* for each token, which text of a pair it belongs to */
    FIELD_COUNT,
};

enum {
    IDS_MAX = 1 << 24, /* ids may also come as float32, which is exact up to here */
    NO_ID = -1,        /* padding, an empty slot, or a label that does not count */
};

/* Whether the examples of a field have lengths of their own. If so, it says on which side an engine
 * that needs one length for all of them puts the padding. */
enum field_length {
    LENGTH_FIXED,
    LENGTH_PADDED_RIGHT,
    LENGTH_PADDED_LEFT,
};

enum id_meaning {
    IDS_OF_CATEGORIES,
    IDS_OF_NGRAMS,
    IDS_OF_BINS,     /* of a number that is among the inputs too */
    IDS_OF_CALENDAR, /* the months, the weekdays or the hours, in order */
};

/* The adjacent ids that an example has for one column of a table: at least one, and then NO_ID to
 * fill the `slots`. Each is below `ids`, and id 0 stands for every unknown category. */
struct id_column {
    const char *name; /* of the table's column, which may have several of these */
    size_t ids, slots;
    enum id_meaning meaning;
};

/* One column of a table among the numbers of an example. */
struct number_column {
    size_t index;       /* of its value */
    bool marks_missing; /* the next value is 1 if the cell is missing, and otherwise 0 */
    const float *knots; /* some quantiles of its values, from the least to the greatest */
    size_t knot_count;  /* 0, or at least 2 */
};

struct field {
    const char *name;
    enum dtype dtype;   /* DTYPE_F32 for numbers, or DTYPE_I32 for ids */
    struct shape shape; /* of one example; for sequences, [the greatest length] */
    enum field_length length;

    /* Unless it is 0, each value is NO_ID or a whole number below this: a token, or a class. */
    size_t ids;
    /* The ids other than NO_ID in a sequence, if that is known; only for estimating the time. */
    double mean_length;
    const struct id_column *columns; /* of the categories */
    size_t column_count;
    const struct number_column *numbers; /* of a table's numbers; NULL for an array's */
    size_t number_count;
    size_t classes; /* of a table's target, or 0 */
    /* A model should learn the labels as center + spread * its output. Both are 0 otherwise. */
    float center, spread;
};

static inline const char *field_name(size_t index) {
    static const char *const names[FIELD_COUNT] = {"inputs", "labels", "categories", "numbers",
                                                   "token_types"};
    return names[index];
}

static inline struct field field_of_numbers(size_t index, struct shape shape) {
    return (struct field){field_name(index), DTYPE_F32, shape};
}

/* Sequences of up to `longest` ids, each below `ids`. */
static inline struct field field_of_sequences(size_t index, size_t longest, size_t ids,
                                              enum field_length length) {
    return (struct field){field_name(index), DTYPE_I32, {1, {longest}}, length, ids};
}

/* Empties the fields after the labels, which most data lacks. */
static inline void fields_clear_optional(struct field *fields) {
    for (size_t i = FIELD_LABELS + 1; i < FIELD_COUNT; i++)
        fields[i] =
            (struct field){field_name(i), i == FIELD_NUMBERS ? DTYPE_F32 : DTYPE_I32, {1, {0}}};
}
