/* Kernels in which each result comes from the same position of their inputs. */
#include "kernels/fast/fast.h"

void fast_relu_forward(float *y, const float *x, size_t count) {
    for (size_t i = 0; i < count; i += LANES)
        vec_store_upto(y + i, vec_relu(vec_load_upto(x + i, count - i)), count - i);
}

void fast_relu_backward(float *dx, const float *dy, const float *y, size_t count) {
    for (size_t i = 0; i < count; i += LANES) {
        size_t left = count - i;
        vec gradient = vec_relu_gradient(vec_load_upto(dy + i, left), vec_load_upto(y + i, left));
        vec_store_upto(dx + i, gradient, left);
    }
}

void fast_add(float *sum, const float *a, const float *b, size_t count) {
    for (size_t i = 0; i < count; i += LANES) {
        size_t left = count - i;
        vec_store_upto(sum + i, vec_load_upto(a + i, left) + vec_load_upto(b + i, left), left);
    }
}

void fast_multiply(float *product, const float *a, const float *b, size_t count) {
    for (size_t i = 0; i < count; i += LANES) {
        size_t left = count - i;
        vec_store_upto(product + i, vec_load_upto(a + i, left) * vec_load_upto(b + i, left), left);
    }
}

void fast_scale_bytes(float *y, const uint8_t *x, float scale, size_t count) {
    for (size_t i = 0; i < count; i += LANES) {
        vec values = __builtin_convertvector(ivec_from_bytes_upto(x + i, count - i), vec);
        vec_store_upto(y + i, values * scale, count - i);
    }
}

void fast_dropout(float *y, const float *x, size_t first, size_t count, float rate, uint64_t key) {
    const float scale = 1 / (1 - rate);
    const int32_t threshold = (int32_t)(rate * 0x1p24F);
    for (size_t i = 0; i < count; i += LANES) {
        uvec hash = ((uvec)ivec_lanes() + (uint32_t)(first + i)) * 0x9e3779b9 + (uint32_t)key;
        hash = (hash ^ hash >> 16) * 0x85ebca6b + (uint32_t)(key >> 32);
        hash = (hash ^ hash >> 13) * 0xc2b2ae35;
        vec kept = vec_load_upto(x + i, count - i) * scale;
        vec_store_upto(y + i, vec_select((ivec)(hash >> 8) < threshold, vec_zero(), kept),
                       count - i);
    }
}
