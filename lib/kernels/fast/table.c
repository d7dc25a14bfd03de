/* One instruction set's table, which kernels.c knows as kernels_avx512, kernels_avx2 and so on. */
#include "kernels/fast/fast.h"

const struct kernels fast_table __asm__("kernels_" KERNEL_SET) = {
    .name = KERNEL_SET,
    .matmul = fast_matmul,
    .conv_forward = fast_conv_forward,
    .conv_pack = fast_conv_pack,
    .conv_backward = fast_conv_backward,
    .max_pool_forward = fast_max_pool_forward,
    .max_pool_backward = fast_max_pool_backward,
    .relu_forward = fast_relu_forward,
    .relu_backward = fast_relu_backward,
    .add = fast_add,
    .scale_bytes = fast_scale_bytes,
    .sum_rows = fast_sum_rows,
    .all_finite = fast_all_finite,
    .sum_squares = fast_sum_squares,
    .softmax = fast_softmax,
    .sgd = fast_sgd,
    .adam = fast_adam,
    .adagrad = fast_adagrad,
};
