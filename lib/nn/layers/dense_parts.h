/* What the two files of the dense layer share: its state, and its three products. */
#pragma once

#include "nn/layer.h"

enum {
    KERNEL,
    BIAS
};

struct dense {
    size_t units;
    bool use_bias;
    /* Unless it is NULL, `units` are for each `like_features` of its features. */
    const struct node *like;
    size_t like_features;

    size_t features;
    bool is_flat; /* an example has a single position */
};

static inline bool trains_kernel(const struct node *node) {
    return node->params[KERNEL]->role == PARAM_TRAINED;
}

static inline struct matmul dense_y_product(const struct node *node, const struct call *call) {
    const struct dense *dense = node->state;
    const struct matmul product = {
        .m = call->positions,
        .n = dense->units,
        .k = dense->features,
        .c = call->y,
        .c_stride = dense->units,
        .a = call->x[0],
        .a_stride = dense->features,
        .b_stride = dense->units,
        .bias = dense->use_bias ? node->params[BIAS]->value : NULL,
        .relu = call->schedule->fused_relu,
        .prefetches = call->prefetches,
    };
    return matmul_by_param(product, node->params[KERNEL], 0);
}

/* dx for `count` features from `first`. */
static inline struct matmul dense_dx_product(const struct node *node, const struct call *call,
                                             size_t first, size_t count) {
    const struct dense *dense = node->state;
    const struct matmul product = {
        .m = call->positions,
        .n = count,
        .k = dense->units,
        .c = call->dx[0] + first,
        .c_stride = dense->features,
        .a = call->dy,
        .a_stride = dense->units,
        .b_stride = dense->units,
        .transpose_b = true,
        .packed = call->schedule->shared_bytes ? call->shared : NULL,
    };
    return matmul_by_param(product, node->params[KERNEL], first * dense->units);
}

/* The kernel's gradient for `count` features from `first`. */
static inline struct matmul dense_kernel_product(const struct node *node, const struct call *call,
                                                 float *gradient, size_t first, size_t count) {
    const struct dense *dense = node->state;
    return (struct matmul){
        .m = count,
        .n = dense->units,
        .k = call->positions,
        .c = gradient,
        .c_stride = dense->units,
        .a = call->x[0] + first,
        .a_stride = dense->features,
        .transpose_a = true,
        .b = call->dy,
        .b_stride = dense->units,
        .accumulate = !call->fresh_gradients,
    };
}

/* The layer's operations for a kernel that is cut into bands. */
void dense_bands_schedule(const struct node *node, struct node_schedule *schedule);
size_t dense_bands_tiles(const struct node *node, enum pass pass, const struct call *call);
pass_function dense_bands_forward_parts, dense_bands_forward, dense_bands_backward;
