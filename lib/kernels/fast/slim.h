/* Matrix products with very few columns. */
#pragma once

#include "kernels/fast/fast.h"

/* Returns false, having done nothing, for a product that is not of that kind. */
bool slim_multiply(const struct matmul *m, float *scratch) PER_SET(slim_multiply);
