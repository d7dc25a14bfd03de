/* Hashing a table's rows by the cells that its model reads. Any thread. */
#pragma once

#include "data/dataset.h"

/* As dataset_hash_examples, for a table. */
void row_hash_examples(const struct dataset *dataset, const size_t *rows, size_t count,
                       const struct hash_sink *sink);
