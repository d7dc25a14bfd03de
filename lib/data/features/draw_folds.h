/* Divides a table's rows among the folds of a cross-validation. */
#pragma once

#include "data/features/encoding.h"
#include "data/features/split.h"

/* As dataset_draw_folds. If the order has a column, the rows that tie in it stay together. By time,
 * the earlier half of the rows is in no fold, and the later half is cut into the folds in order.
 * Without a column the folds are drawn at random, and each has its share of every class of
 * `classes`, unless that is NULL. */
bool draw_folds(uint8_t *folds, size_t count, const struct row_set *rows,
                const struct row_order *order, const struct encoding *classes, struct error *error);
