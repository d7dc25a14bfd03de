/* One instruction set's table, which kernels.c knows as kernels_avx512, kernels_avx2 and so on. */
#include "kernels/fast/fast.h"

#define ROW(kernel) .kernel = fast_##kernel,

const struct kernels fast_table __asm__("kernels_" KERNEL_SET) = {.name = KERNEL_SET,
                                                                  KERNEL_LIST(ROW)};
