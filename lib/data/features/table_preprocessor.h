/* The preprocessor of tables, whose state is an encoder. */
#pragma once

#include "data/features/encoder.h"
#include "data/preprocessor.h"

/* NULL unless `preprocessor`, which may be NULL, is a table's. */
const struct encoder *preprocessor_encoder(const struct preprocessor *preprocessor);
