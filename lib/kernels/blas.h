/* OpenBLAS, held to its caller's thread. Private to the kernels. */
#pragma once

#include "kernels/kernels.h"

/* Ends the threads that OpenBLAS started when it was loaded, for the whole process. Any thread may
 * call this, any number of times. */
void blas_init(void);

enum blas_level {
    BLAS_BASELINE,
    BLAS_AVX2,
    BLAS_AVX512,
};

/* The instruction set of the core that OpenBLAS has chosen. After blas_init. */
enum blas_level blas_core_level(void);

/* Computes a b, or adds it to c, and leaves `bias` and `relu` to the caller. False, with c
 * untouched, if a size is 0 or too large for BLAS, OpenBLAS's core is below `least`, or the thread
 * has barred it. */
bool blas_multiply_at(const struct matmul *product, enum blas_level least);

/* The same for the instruction set that the caller is compiled for. */
static inline bool blas_multiply(const struct matmul *product) {
#if defined(__AVX512F__)
    return blas_multiply_at(product, BLAS_AVX512);
#elif defined(__AVX2__)
    return blas_multiply_at(product, BLAS_AVX2);
#else
    return blas_multiply_at(product, BLAS_BASELINE);
#endif
}
