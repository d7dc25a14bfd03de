/* The table of the plain kernels. */
#include "kernels/plain/plain.h"

#define ROW(kernel) .kernel = plain_##kernel,

const struct kernels kernels_plain = {.name = "plain", KERNEL_LIST(ROW)};
