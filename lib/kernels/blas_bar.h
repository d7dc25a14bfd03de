/* How OpenBLAS rounds a row of a product depends on how many rows there are. Where an example must
 * have the same bits in any batch, a thread bars it, and every kernel then does its own products.
 */
#pragma once

#include <stdbool.h>

/* It belongs to the thread, as the floating-point mode does. */
extern _Thread_local bool blas_is_barred __attribute__((tls_model("initial-exec")));
