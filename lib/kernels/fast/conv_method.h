/* The two methods of a large convolution. A method packs the operands of the products in
 * conv_tiling.h, and stores their results. */
#pragma once

#include "kernels/conv_tiling.h"
#include "kernels/fast/copy.h"

/* A window that slides over the images of `in`, and gives `outputs` values at each pixel of `out`.
 * y is one of these, and dx is one over dy for each class of its pixels. Padding is negative, and
 * has wrapped around, where the first window starts inside the image. */
struct correlation {
    struct window window;
    size_t outputs;
    const float *in;
    size_t out_at, out_image, out_row, out_pixel; /* where a pixel lies in `out` */

    const float *weights; /* of the first tap: [channels, outputs], or the other way round */
    ptrdiff_t tap_down, tap_across;
    bool transposed;
    const float *bias; /* or NULL */
    bool relu;
};

/* The first pixel of a place in `out`. A place is a square of `side` pixels. */
struct place {
    size_t image, top, left;
};

INLINE struct place place_at(const struct window *w, size_t side, size_t index) {
    const size_t down = size_div_up(w->out_h, side), across = size_div_up(w->out_w, side);
    return (struct place){index / across / down, index / across % down * side,
                          index % across * side};
}

INLINE void place_advance(struct place *place, const struct window *w, size_t side) {
    if ((place->left += side) < w->out_w)
        return;
    place->left = 0;
    if ((place->top += side) < w->out_h)
        return;
    place->top = 0;
    place->image++;
}

INLINE size_t place_offset(const struct correlation *c, struct place place) {
    return c->out_at + place.image * c->out_image + place.top * c->out_row +
           place.left * c->out_pixel;
}

/* Part of a packed array: values[point, row, column], with `point` and `row` as its strides. */
struct packed_block {
    float *values;
    size_t point, row;
    struct slice rows, columns;
};

/* Packing fills each row of a block up to a whole number of vectors, or else leaves the rest of it
 * unread. All blocks but those of inputs are at most one strip wide. */
struct conv_method {
    size_t side; /* of a place */
    /* [places, inputs] */
    void (*pack_inputs)(const struct packed_block *to, const struct correlation *c);
    /* [inputs, outputs] */
    void (*pack_weights)(const struct packed_block *to, const struct correlation *c);
    void (*store_dweights)(float *to, size_t tap, const struct packed_block *from);
    /* [places, outputs] */
    void (*pack_gradients)(const struct packed_block *to, const float *dout,
                           const struct correlation *c);
    void (*store_outputs)(float *out, const struct packed_block *from, const struct correlation *c);
};

extern const struct conv_method direct_method PER_SET(direct_method);
extern const struct conv_method winograd4_method PER_SET(winograd4_method);

/* Some of one tap's weights as they lie: [channels, outputs], or the other way round. */
INLINE struct matrix_block tap_weights(const struct correlation *c, size_t tap,
                                       struct slice channels, struct slice outputs) {
    const float *weights = c->weights + (ptrdiff_t)(tap / c->window.size_w) * c->tap_down +
                           (ptrdiff_t)(tap % c->window.size_w) * c->tap_across;
    const struct slice rows = c->transposed ? outputs : channels;
    const struct slice columns = c->transposed ? channels : outputs;
    const size_t stride = c->transposed ? c->window.channels : c->outputs;
    return (struct matrix_block){weights + rows.first * stride + columns.first, rows.count,
                                 columns.count, stride};
}

/* Copies them into a strip, as [channels, outputs]. */
INLINE void copy_tap(float *strip, const struct correlation *c, size_t tap, struct slice channels,
                     struct slice outputs) {
    (c->transposed ? copy_transposed : copy_block)(strip, CONV_STRIP,
                                                   tap_weights(c, tap, channels, outputs));
}
