/* What the report of a model asks of a table: the operations of format.h with these names. */
#pragma once

#include "data/dataset.h"

json_t *inspection_describe_example(const struct dataset *dataset, size_t index);
json_t *inspection_input_columns(const struct dataset *dataset);
bool inspection_swap_column(struct encoded_examples *encoded, const struct dataset *dataset,
                            const struct column_swap *swap, struct error *error);
