/* The plain kernels, with which the tests compare the fast ones. Each result is worked out alone,
 * from its definition, and long sums are kept in double. They are written to be checked by eye, not
 * to be fast. Kernel `name` of kernels.h is plain_`name` here, in the file of its subject. */
#pragma once

#include "kernels/kernels.h"

#define DECLARE_PLAIN(name) name##_kernel plain_##name;
KERNEL_LIST(DECLARE_PLAIN)
#undef DECLARE_PLAIN

/* Element (k, j) of a product's b. */
static inline float matmul_b_at(const struct matmul *p, size_t k, size_t j) {
    const size_t at = p->transpose_b ? j * p->b_stride + k : k * p->b_stride + j;
    if (!p->narrow_b.bits)
        return p->b[at];
    float value;
    plain_widen(&value, p->narrow_b.bits + at, 1, p->narrow_b.format);
    return value;
}

static inline float relu(float x) {
    return x <= 0 ? 0 : x;
}
