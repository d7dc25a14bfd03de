/* Splits a table's rows into those that are trained on and those that are held out. */
#pragma once

#include "data/features/table_spec.h"
#include "data/row_set.h"

enum target_kind {
    TARGET_NUMBER,
    TARGET_CLASS,
    TARGET_LIST, /* of labels; an empty cell is an empty list, and so is not missing */
};

struct split {
    struct row_set kept, held_out; /* neither has a row whose target is missing */
    const atomic_bool *stop;       /* while it is drawn; may be NULL */
};

/* With a `fraction` in the spec, holds out the latest rows, whole groups, or that share of each
 * class, as the spec says. Needs split_done even if it fails. */
bool split_init(struct split *split, const struct table *table, const struct table_column *target,
                enum target_kind kind, const struct table_spec *spec, uint64_t seed,
                const atomic_bool *stop, struct error *error);
void split_done(struct split *split);

/* An order of the rows in which those of one time, or of one group, tie. */
struct row_order {
    const struct table *table;
    const struct table_column *column;
    bool by_time;
    uint64_t stream;
};

uint64_t row_order_key(const struct row_order *order, size_t row);

/* Adds to `rows` all those that have the same value in `column` as one of them. */
bool split_widen_to_groups(struct row_set *rows, const struct table *table,
                           const struct table_column *column, struct error *error);

static inline bool cell_is_missing(const struct table *table, const struct table_column *column,
                                   size_t row) {
    return column->type == CELL_TEXT ? table_code(table, column, row) == 0
                                     : isnan(table_number(table, column, row));
}

/* For a column of classes: the index of a row's class, which must not be missing, and the bound on
 * such indices. */
size_t cell_class(const struct table *table, const struct table_column *column, size_t row);

static inline size_t column_class_bound(const struct table_column *column) {
    return column->type == CELL_TEXT ? column->category_count : column->spelling_count;
}
