/* The fast kernels. This folder is compiled once for each instruction set, which the build names
 * in KERNEL_SET. A new kernel is a function declared here and a row in table.c; its contract is in
 * kernels.h. */
#pragma once

#include "base/abandon.h"
#include "base/memory.h"
#include "kernels/fast/vec.h"
#include "kernels/kernels.h"

/* Gives a function a different symbol in each instruction set's copy, under one name in C. */
#define PER_SET(name) __asm__("kernels_" KERNEL_SET "_" #name)

void fast_matmul(const struct matmul *matmul, float *scratch) PER_SET(matmul);
void fast_matmul_pack(float *packed, const struct matmul *matmul) PER_SET(matmul_pack);

void fast_conv_forward(float *y, uint8_t *winners, const float *x, const float *weights,
                       const float *bias, size_t images, const struct conv *conv, float *scratch)
    PER_SET(conv_forward);
void fast_conv_pack(float *packed, const float *weights, const struct conv *conv)
    PER_SET(conv_pack);
void fast_conv_backward(const struct conv_gradients *gradients, size_t images,
                        const struct conv *conv, float *scratch) PER_SET(conv_backward);

void fast_max_pool_forward(float *y, uint32_t *winners, const float *x, size_t images,
                           const struct window *window) PER_SET(max_pool_forward);
void fast_max_pool_backward(float *dx, const float *dy, const uint32_t *winners, size_t images,
                            const struct window *window) PER_SET(max_pool_backward);
void fast_avg_pool_forward(float *y, const float *x, size_t images, const struct window *window)
    PER_SET(avg_pool_forward);
void fast_avg_pool_backward(float *dx, const float *dy, size_t images, const struct window *window)
    PER_SET(avg_pool_backward);

void fast_batch_norm_forward(float *y, const float *x, size_t rows, const struct batch_norm *norm)
    PER_SET(batch_norm_forward);
void fast_batch_norm_backward(float *dx, const float *dy, const float *x, size_t rows,
                              const struct batch_norm *norm) PER_SET(batch_norm_backward);
void fast_layer_norm_forward(float *y, struct row_moments *moments, const float *x, size_t rows,
                             const struct layer_norm *norm) PER_SET(layer_norm_forward);
void fast_layer_norm_backward(const struct layer_norm_gradients *gradients, size_t rows,
                              const struct layer_norm *norm) PER_SET(layer_norm_backward);

void fast_attention_forward(float *y, float *saved, const float *qkv, const struct attention *shape,
                            float *scratch) PER_SET(attention_forward);
void fast_attention_backward(const struct attention_gradients *gradients,
                             const struct attention *shape, float *scratch)
    PER_SET(attention_backward);

void fast_relu_forward(float *y, const float *x, size_t count) PER_SET(relu_forward);
void fast_relu_backward(float *dx, const float *dy, const float *y, size_t count)
    PER_SET(relu_backward);
void fast_add(float *sum, const float *a, const float *b, size_t count) PER_SET(add);
void fast_multiply(float *product, const float *a, const float *b, size_t count) PER_SET(multiply);
void fast_scale_bytes(float *y, const uint8_t *x, float scale, size_t count) PER_SET(scale_bytes);
void fast_activation_forward(float *y, const float *x, size_t count, enum activation activation)
    PER_SET(activation_forward);
void fast_activation_backward(float *dx, const float *dy, const float *at, size_t count,
                              enum activation activation) PER_SET(activation_backward);
void fast_dropout(float *y, const float *x, size_t count, float rate, uint64_t key)
    PER_SET(dropout);

void fast_narrow(uint16_t *halves, float *x, size_t count, enum half_format format) PER_SET(narrow);
void fast_widen(float *x, const uint16_t *halves, size_t count, enum half_format format)
    PER_SET(widen);

void fast_sum_rows(float *sums, const float *x, size_t rows, size_t columns, size_t stride,
                   bool accumulate) PER_SET(sum_rows);
void fast_add_rows(float *y, const float *x, const struct row_term *terms, size_t count,
                   size_t columns) PER_SET(add_rows);
void fast_dot_rows(float *y, const float *a, const float *b, size_t rows, size_t columns)
    PER_SET(dot_rows);
void fast_scale_rows(float *y, const float *x, const float *factors, size_t rows, size_t columns)
    PER_SET(scale_rows);
void fast_sum_products(double *sums, double *products, const float *a, const float *b, size_t rows,
                       size_t columns) PER_SET(sum_products);
bool fast_all_finite(const float *x, size_t count) PER_SET(all_finite);
double fast_sum_squares(const float *x, size_t count) PER_SET(sum_squares);
struct rank_counts fast_compare(const float *x, size_t count, float value) PER_SET(compare);
float fast_softmax(float *p, const float *x, size_t count) PER_SET(softmax);

void fast_sgd(float *weights, float *velocity, const float *gradient, size_t count,
              const struct sgd_step *step) PER_SET(sgd);
void fast_adam(float *weights, float *m, float *v, const float *gradient, size_t count,
               const struct adam_step *step) PER_SET(adam);
void fast_adagrad(float *weights, float *sum, const float *gradient, size_t count,
                  const struct adagrad_step *step) PER_SET(adagrad);
