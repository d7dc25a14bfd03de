/* The rows of a table in memory, as examples that a model can be fed. Any thread. */
#pragma once

#include "data/features/encoding.h"
#include "data/preprocessor.h"

/* Takes the table and its encoding, even if that is NULL, and returns whether it is not. */
bool encoded_rows_init(struct encoded_examples *encoded, struct table *table,
                       struct encoding *encoding);
