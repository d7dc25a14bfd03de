/* Kernels in which each result comes from the same position of their inputs. */
#include "kernels/plain/plain.h"

void plain_relu_forward(float *y, const float *x, size_t count) {
    for (size_t i = 0; i < count; i++)
        y[i] = relu(x[i]);
}

void plain_relu_backward(float *dx, const float *dy, const float *y, size_t count) {
    for (size_t i = 0; i < count; i++)
        dx[i] = y[i] <= 0 ? 0 : dy[i];
}

void plain_add(float *sum, const float *a, const float *b, size_t count) {
    for (size_t i = 0; i < count; i++)
        sum[i] = a[i] + b[i];
}

void plain_multiply(float *product, const float *a, const float *b, size_t count) {
    for (size_t i = 0; i < count; i++)
        product[i] = a[i] * b[i];
}

void plain_scale_bytes(float *y, const uint8_t *x, float scale, size_t count) {
    for (size_t i = 0; i < count; i++)
        y[i] = (float)x[i] * scale;
}

/* The hash has MurmurHash3's multipliers, and takes in half of the key before each. Stored runs
 * depend on it. */
void plain_dropout(float *y, const float *x, size_t first, size_t count, float rate, uint64_t key) {
    for (size_t i = 0; i < count; i++) {
        uint32_t hash = (uint32_t)(first + i) * 0x9e3779b9 + (uint32_t)key;
        hash = (hash ^ hash >> 16) * 0x85ebca6b + (uint32_t)(key >> 32);
        hash = (hash ^ hash >> 13) * 0xc2b2ae35;
        y[i] = hash >> 8 < (uint32_t)(rate * 0x1p24F) ? 0 : x[i] * (1 / (1 - rate));
    }
}
