/* How the CPU runs a convolution, which conv2d and patch_embedding share. Its parameters are a
 * kernel[size_h, size_w, channels, filters], and a bias if there is a second. */
#pragma once

#include "nn/layers/window.h"

enum {
    CONVOLUTION_KERNEL,
    CONVOLUTION_BIAS
};

/* Adds the parameters, to a node whose state starts with a built `struct sliding`. */
void convolution_add_params(struct node *node, struct param_list *params, size_t filters,
                            bool use_bias);

void convolution_schedule(const struct node *node, struct node_schedule *schedule);
size_t convolution_tiles(const struct node *node, enum pass pass, const struct call *call);
pass_function convolution_prepare, convolution_forward, convolution_backward;
