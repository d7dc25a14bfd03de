/* Gives a code to each distinct text, or category, of each text column while a scan stores rows.
 * However many there are, they take little of the heap. One thread at a time. */
#pragma once

#include "data/cache.h"
#include "data/table/cell.h"

struct categories;

/* The operations that take long fail once `*stop`, which may be NULL, is true. */
struct categories *categories_new(const struct cache *cache, size_t columns,
                                  const atomic_bool *stop);
void categories_free(struct categories *categories);

/* Gives a category's code in its column: from 1, in the order of first appearance. */
bool categories_add(struct categories *categories, size_t column, struct cell category,
                    uint32_t *code, struct error *error);
/* The highest code. */
size_t categories_count(const struct categories *categories, size_t column);

/* Writes the texts, each with a zero; then, from `*index_offset`, the uint64_t offset of each in
 * the draft, by column and code. No category may be added after it. */
bool categories_write(struct categories *categories, struct cache_draft *draft,
                      size_t *index_offset, struct error *error);

/* A new array of a column's categories, once they are written. */
json_t *categories_list(const struct categories *categories, size_t column);
