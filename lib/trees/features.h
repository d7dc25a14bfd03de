/* The features that trees split, and how they follow from the fields of an example:
 *
 *   a number                 Itself, or NaN if it is marked as missing.
 *   a part of a date         Its id, which is compared as a number.
 *   a few categories         The id, which is compared for equality.
 *   any other column of ids  Its target statistics; see statistics.h. If it has one id, also that
 *                            as a number, which in a vocabulary ranks it by frequency.
 *
 * The statistics come last. The ids of a number's bins are not read. */
#pragma once

#include "base/feed.h"
#include "base/memory.h"
#include "kernels/kernels.h"

/* A statistic is a whole number of these, so a row's sum of them is exact in any order. */
#define STATISTIC_UNIT 0x1p-12

enum {
    /* More classes than this share their statistics, each with every 16th. */
    STATISTIC_WIDTH_MAX = 16,
};

struct plain_feature {
    size_t field, index; /* where its value is */
    bool marks_missing;  /* by the next value */
    size_t categories;   /* unless it is 0, it is an id below this, and is compared for equality */
};

/* A column that has `statistic_width` features: the means of the table's rows for its ids. */
struct statistic_column {
    size_t first_slot, slots; /* in the field of categories */
    size_t first_row, ids;    /* in the table */
};

struct tree_features {
    size_t count;
    size_t number_width, id_width; /* of the two fields; 0 for one that is not read */
    struct plain_feature *plain;
    size_t plain_count;
    struct statistic_column *columns;
    size_t column_count, statistic_width, table_rows;
};

/* `one_hot` is the setting of that name. */
void tree_features_init(struct tree_features *features, const struct field *fields, size_t outputs,
                        size_t one_hot);
void tree_features_done(struct tree_features *features);

static inline size_t tree_features_statistics(const struct tree_features *features) {
    return features->count - features->plain_count;
}

static inline struct shape tree_features_table_shape(const struct tree_features *features) {
    return (struct shape){2, {features->table_rows, features->statistic_width}};
}

/* One thread's room for the features of TREE_BLOCK rows. */
struct feature_block {
    float *values; /* [features, TREE_BLOCK] */
    float *numbers;
    int32_t *ids;
};

/* Returns a block for each of `threads`, or NULL without a base. */
struct feature_block *feature_blocks_place(const struct tree_features *features, size_t threads,
                                           struct arena_layout *layout);

/* Computes the features of up to TREE_BLOCK rows of a feed. The statistics are left out unless
 * there is a table[table_rows, statistic_width] of them. */
void tree_features_read(const struct tree_features *features, const struct feature_block *block,
                        const struct feed *feed, size_t first_row, size_t rows, const float *table);

/* The row of the table for one of a column's ids. An id that is out of range is unknown. */
static inline size_t statistic_row(const struct statistic_column *column, int32_t id) {
    return column->first_row + ((size_t)id < column->ids ? (size_t)id : 0);
}
