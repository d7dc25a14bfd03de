/* The products of a large convolution, each as a correlation.
 *
 * dx is a correlation of dy with the weights flipped and transposed. With a stride, pixels whose
 * coordinates leave the same remainders meet the same taps, and each such class is one product. */
#include "kernels/fast/conv_tiled.h"

static struct correlation forward_correlation(const struct tiled_conv *t) {
    const struct window *w = &t->conv.window;
    const size_t filters = t->conv.filters, tap = w->channels * filters;
    return (struct correlation){
        .window = *w,
        .outputs = filters,
        .in = t->x,
        .out_image = w->out_h * w->out_w * filters,
        .out_row = w->out_w * filters,
        .out_pixel = filters,
        .weights = t->weights,
        .tap_down = (ptrdiff_t)(w->size_w * tap),
        .tap_across = (ptrdiff_t)tap,
        .bias = t->bias,
        .relu = t->conv.relu,
    };
}

/* Along one axis, the pixels of dx that are a whole number of strides from `start`. */
struct pixel_class {
    size_t pixels, taps, pad;
    size_t remainder, last_tap;
};

static struct pixel_class class_of(size_t start, size_t side, size_t size, size_t stride,
                                   size_t pad) {
    const size_t remainder = (start + pad) % stride;
    const size_t taps = (size + stride - 1 - remainder) / stride;
    return (struct pixel_class){size_div_up(side - start, stride), taps,
                                taps - 1 - (start + pad) / stride, remainder,
                                taps ? remainder + (taps - 1) * stride : 0};
}

static struct correlation backward_correlation(const struct tiled_conv *t, struct pixel_class down,
                                               struct pixel_class across) {
    const struct window *w = &t->conv.window;
    const size_t tap = w->channels * t->conv.filters;
    return (struct correlation){
        .window = {w->out_h, w->out_w, t->conv.filters, down.pixels, across.pixels, down.taps,
                   across.taps, 1, 1, down.pad, across.pad},
        .outputs = w->channels,
        .in = t->dy,
        .out_image = w->in_h * w->in_w * w->channels,
        .out_row = w->stride_h * w->in_w * w->channels,
        .out_pixel = w->stride_w * w->channels,
        .weights = t->weights + (down.last_tap * w->size_w + across.last_tap) * tap,
        .tap_down = -(ptrdiff_t)(w->stride_h * w->size_w * tap),
        .tap_across = -(ptrdiff_t)(w->stride_w * tap),
        .transposed = true,
    };
}

static void choose_class(struct tiled_product *p, size_t top, size_t left) {
    const struct window *w = &p->tiled->conv.window;
    const struct pixel_class down = class_of(top, w->in_h, w->size_h, w->stride_h, w->pad_top);
    const struct pixel_class across = class_of(left, w->in_w, w->size_w, w->stride_w, w->pad_left);
    p->correlation = backward_correlation(p->tiled, down, across);
    p->correlation.out_at = (top * w->in_w + left) * w->channels;
    if (down.taps > 0 && across.taps > 0)
        p->packed += (down.remainder * size_min(w->size_w, w->stride_w) + across.remainder) *
                     p->tiling.depth_blocks * p->tiling.ahead_block;
}

struct tiled_product products_of(const struct tiled_conv *t) {
    const struct conv_tiling tiling = conv_tiling_of(t);
    return (struct tiled_product){t, tiling, tiling.winograd ? &winograd4_method : &direct_method};
}

bool choose_product(struct tiled_product *p, size_t index) {
    const struct tiled_conv *t = p->tiled;
    const struct window *w = &t->conv.window;
    const size_t down = size_min(w->stride_h, w->in_h), across = size_min(w->stride_w, w->in_w);
    if (index >= (t->product == CONV_DX ? down * across : 1) || abandon_is_due())
        return false;
    p->packed = t->workspace;
    if (t->product == CONV_DX)
        choose_class(p, index / across, index % across);
    else
        p->correlation = forward_correlation(t);
    w = &p->correlation.window;
    p->places =
        t->images * size_div_up(w->out_h, p->method->side) * size_div_up(w->out_w, p->method->side);
    p->inputs = w->channels * (p->tiling.winograd ? 1 : w->size_h * w->size_w);
    return true;
}
