/* What the files of the fast convolution share. */
#pragma once

#include "kernels/conv.h"
#include "kernels/fast/copy.h"
#include "kernels/fast/product.h"

/* Loops over a pool's window are inlined twice: for any size, and for the usual 2x2, where this
 * leaves no loop at all. */
#define IN_PAIRS _Pragma("GCC unroll 2")

/* One call's shape and memory. */
struct conv_call {
    const struct conv *conv;
    struct conv_layout layout;
    float *scratch;
};

static inline size_t conv_x_floats(const struct conv *conv) {
    return conv->window.in_h * conv->window.in_w * conv->window.channels;
}

static inline size_t conv_y_floats(const struct conv *conv) {
    return conv_y_height(conv) * conv_y_width(conv) * conv->filters;
}

/* Zeroes a frame around the `height` by `width` pixels that it holds. */
void frame_clear_border(float *values, const struct frame *frame, size_t height, size_t width)
    PER_SET(frame_clear_border);

/* Returns image number `image` of x in the layout's frame. A call takes its images in order. */
const float *frame_image(const struct conv_call *call, const float *x, size_t image)
    PER_SET(frame_image);

/* The backward pass and its weights, for a layout that is `sparse`. */
void sparse_pack(float *packed, const float *weights, const struct conv_call *call)
    PER_SET(sparse_pack);
void sparse_backward(const struct conv_gradients *gradients, size_t images,
                     const struct conv_call *call) PER_SET(sparse_backward);

/* A 3x3 convolution with stride 1, for a layout that is `winograd`:
 * out[height, width, outputs] from in[height + 2, width + 2, inputs]. */
struct winograd {
    size_t height, width; /* where one is odd, `in` has one more row or column */
    size_t inputs, outputs;
    const float *in;
    size_t in_row, in_pixel;
    size_t out_row, out_pixel;
};

/* Transforms weights[3, 3, inputs, outputs], whose last two axes have the given strides, for the
 * calls of winograd_convolve that follow. */
void winograd_set_weights(const struct conv_call *call, const struct winograd *shape,
                          const float *weights, size_t tap_stride, size_t input_stride)
    PER_SET(winograd_set_weights);
void winograd_convolve(float *out, const float *bias, bool relu, const struct conv_call *call,
                       const struct winograd *shape) PER_SET(winograd_convolve);

/* Gathers the weights' gradient over a call's images, given the gradient of each `out`, which is
 * zero as far as an even height and width. Then adds it to dweights[3, 3, inputs, outputs]. */
void winograd_gather_dweights(const float *dout, bool first, const struct conv_call *call,
                              const struct winograd *shape) PER_SET(winograd_gather_dweights);
void winograd_add_dweights(float *dweights, const struct conv_call *call)
    PER_SET(winograd_add_dweights);
