/* Products in bfloat16. The order of the sums is part of their contract, so these are floats. */
#include <math.h>

#include "kernels/plain/plain.h"

static float rounded(float x) {
    plain_narrow(NULL, &x, 1, HALF_BFLOAT16);
    return x;
}

static float add_term(float sum, const struct matmul *p, size_t i, size_t j, size_t k) {
    if (k >= p->k)
        return sum + 0;
    float a = p->a[p->transpose_a ? k * p->a_stride + i : i * p->a_stride + k];
    return fmaf(rounded(a), rounded(matmul_b_at(p, k, j)), sum);
}

static float add_as_dpbf16(float sum, const struct matmul *p, size_t i, size_t j) {
    for (size_t k = 0; k < p->k; k += 2)
        sum = add_term(add_term(sum, p, i, j, k + 1), p, i, j, k);
    return sum;
}

static float add_as_amx(float sum, const struct matmul *p, size_t i, size_t j) {
    for (size_t first = 0; first < p->k; first += 32) {
        float halves[2] = {0};
        for (size_t k = first; k < first + 32; k++)
            halves[k % 2] = add_term(halves[k % 2], p, i, j, k);
        sum += halves[0] + halves[1];
    }
    return sum;
}

static void multiply(const struct matmul *p,
                     float (*add_terms)(float sum, const struct matmul *p, size_t i, size_t j)) {
    for (size_t i = 0; i < p->m; i++) {
        for (size_t j = 0; j < p->n; j++) {
            float *c = &p->c[i * p->c_stride + j];
            float sum = add_terms(p->accumulate ? *c : 0, p, i, j);
            if (p->bias)
                sum += p->bias[j];
            *c = p->relu ? relu(sum) : sum;
        }
    }
}

void plain_matmul_dpbf16(const struct matmul *p, float *scratch) {
    (void)scratch;
    multiply(p, add_as_dpbf16);
}

void plain_matmul_amx(const struct matmul *p, float *scratch) {
    (void)scratch;
    multiply(p, add_as_amx);
}
