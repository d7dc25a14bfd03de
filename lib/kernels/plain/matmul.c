/* Matrix products. */
#include "kernels/plain/plain.h"

void plain_matmul(const struct matmul *p, float *scratch) {
    (void)scratch;
    for (size_t i = 0; i < p->m; i++) {
        for (size_t j = 0; j < p->n; j++) {
            float *c = &p->c[i * p->c_stride + j];
            double sum = p->bias ? p->bias[j] : 0;
            for (size_t k = 0; k < p->k; k++) {
                double a = p->a[p->transpose_a ? k * p->a_stride + i : i * p->a_stride + k];
                sum += a * matmul_b_at(p, k, j);
            }
            if (p->accumulate)
                sum += *c;
            *c = p->relu ? relu((float)sum) : (float)sum;
        }
    }
}

void plain_matmul_thin(const struct matmul *product) {
    plain_matmul(product, NULL);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): other tables write it */
void plain_matmul_pack(float *packed, const struct matmul *product) {
    (void)packed, (void)product; /* the plain product reads `b` */
}
