/* OpenBLAS, held to its caller's thread. Private to the kernels. */
#pragma once

#include "kernels/kernels.h"

/* Ends the threads that OpenBLAS started when it was loaded, for the whole process. Any thread may
 * call this, any number of times. */
void blas_init(void);

/* Computes a b, or adds it to c, and leaves `bias` and `relu` to the caller. False, with c
 * untouched, if a size is 0 or too large for BLAS. */
bool blas_multiply(const struct matmul *product);
