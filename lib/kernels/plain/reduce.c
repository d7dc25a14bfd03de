/* Kernels that combine many values into few. */
#include <math.h>

#include "kernels/plain/plain.h"

/* In float, because the order of these additions is part of the contract. */
void plain_sum_rows(float *sums, const float *x, size_t rows, size_t columns, size_t stride,
                    bool accumulate) {
    for (size_t j = 0; j < columns; j++) {
        float sum = accumulate ? sums[j] : 0;
        for (size_t i = 0; i < rows; i++)
            sum += x[i * stride + j];
        sums[j] = sum;
    }
}

void plain_sum_products(double *sums, double *products, const float *a, const float *b, size_t rows,
                        size_t columns) {
    for (size_t i = 0; i < rows * columns; i++) {
        sums[i % columns] += a[i];
        products[i % columns] += (double)a[i] * b[i];
    }
}

bool plain_all_finite(const float *x, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!isfinite(x[i]))
            return false;
    return true;
}

double plain_sum_squares(const float *x, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)x[i] * x[i];
    return sum;
}

struct rank_counts plain_compare(const float *x, size_t count, float value) {
    struct rank_counts counts = {0};
    for (size_t i = 0; i < count; i++) {
        counts.less += x[i] < value;
        counts.equal += x[i] == value;
    }
    return counts;
}

float plain_softmax(float *p, const float *x, size_t count) {
    double largest = -INFINITY;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, x[i]);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += exp(x[i] - largest);
    for (size_t i = 0; i < count; i++)
        p[i] = (float)(exp(x[i] - largest) / sum);
    return (float)(largest + log(sum));
}
