/* The plain kernels, with which the tests compare the fast ones. Each result is worked out alone,
 * from its definition, and long sums are kept in double. They are written to be checked by eye, not
 * to be fast. Kernel `name` of kernels.h is plain_`name` here, in the file of its subject. */
#pragma once

#include "kernels/kernels.h"

#define DECLARE_PLAIN(name) name##_kernel plain_##name;
KERNEL_LIST(DECLARE_PLAIN)
#undef DECLARE_PLAIN

static inline float relu(float x) {
    return x <= 0 ? 0 : x;
}
