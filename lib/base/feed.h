/* A feed delivers the values of a batch to an engine. The engine asks for one field of a few rows
 * at a time, on whichever thread is about to use them, so a batch is never assembled anywhere else.
 *
 * Values come in the field's own type, and sequences come end to end without padding. An engine
 * that wants rectangular arrays of one type calls feed_read_numbers or feed_read_ids. */
#pragma once

#include "base/field.h"

/* Where the values of some rows go. There is room for the field's whole shape for each row. */
struct field_values {
    union {
        float *numbers; /* for DTYPE_F32 */
        int32_t *ids;   /* for DTYPE_I32 */
    };
    uint32_t *lengths; /* one for each row; NULL if the field's length is fixed */
};

struct feed {
    /* FIELD_COUNT of them. They have the sizes that the engine was built for, but their types may
     * differ, as when a model of text is evaluated on an array of ids. */
    const struct field *fields;
    /* Writes `rows` rows of a field, from `first_row` on. Any thread may call it. */
    void (*read)(void *context, size_t field, size_t first_row, size_t rows,
                 struct field_values out);
    void *context;
    /* Gives the ids that a row's labels are not ranked against, in ascending order, and returns
     * their number. May be NULL. */
    size_t (*excluded)(void *context, size_t row, const uint32_t **ids);
    /* Gives each of `rows` rows the number of its example, or NO_EXAMPLE. Rows with the same number
     * have the same values, in all the feeds that one engine reads. May be NULL. */
    void (*identify)(void *context, size_t first_row, size_t rows, size_t *examples);
    /* As `read`, for any rows of a field whose length is fixed. It is only there for speed, and may
     * be NULL. */
    void (*gather)(void *context, size_t field, const size_t *rows, size_t count,
                   struct field_values out);
    /* Unless it is 0, all of the rows are held out in fold number `fold` - 1; see folds.h. */
    size_t fold;
};

#define NO_EXAMPLE SIZE_MAX

/* Some rows of a feed, in any order. */
struct chosen_rows {
    const struct feed *feed;
    const size_t *rows;
};

/* A feed that excludes no ids, and whose row i is `chosen->rows[i]`. It borrows `chosen`. */
struct feed feed_of_rows(struct chosen_rows *chosen);

/* out[rows, the field's shape] = the rows from `first_row` on, with sequences padded by NO_ID. */
void feed_read_numbers(const struct feed *feed, size_t field, size_t first_row, size_t rows,
                       float *out);

/* The same as ids. A number loses its fraction. One that no vocabulary can hold becomes IDS_MAX,
 * or NO_ID - 1 if it is negative. */
void feed_read_ids(const struct feed *feed, size_t field, size_t first_row, size_t rows,
                   int32_t *out);
