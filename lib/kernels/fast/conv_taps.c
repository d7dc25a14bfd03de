/* Convolutions whose weights are too large for the cache, and whose images are usually small.
 *
 * Going image by image would read all the weights for a few pixels. Here each tap of the window is
 * one matrix product over the pixels of all the images, which are gathered for it. Pixels whose tap
 * falls outside the image are left out. The packed weights are [taps, filters, channels]. */
#include "kernels/fast/conv_parts.h"

/* Some of the pixels of y that one tap reaches, and those of x that it reads for them. */
struct pairs {
    size_t tap, next; /* the pixel of y to go on from */
    size_t count;
    size_t x[TAP_PIXELS], y[TAP_PIXELS];
};

/* Moves pairs, which start zeroed, on through the pixels and then the taps. False after the last,
 * or when the work is abandoned. */
static bool pairs_next(struct pairs *pairs, const struct window *w, size_t images) {
    const size_t pixels = w->out_h * w->out_w;
    for (pairs->count = 0; pairs->count == 0;) {
        if (abandon_is_due())
            return false;
        if (pairs->next == images * pixels) {
            pairs->next = 0;
            if (++pairs->tap == w->size_h * w->size_w)
                return false;
        }
        for (; pairs->next < images * pixels && pairs->count < TAP_PIXELS; pairs->next++) {
            /* Above or left of the image, these wrap around. */
            size_t row =
                pairs->next % pixels / w->out_w * w->stride_h + pairs->tap / w->size_w - w->pad_top;
            size_t column =
                pairs->next % w->out_w * w->stride_w + pairs->tap % w->size_w - w->pad_left;
            if (row >= w->in_h || column >= w->in_w)
                continue;
            pairs->x[pairs->count] = (pairs->next / pixels * w->in_h + row) * w->in_w + column;
            pairs->y[pairs->count++] = pairs->next;
        }
    }
    return true;
}

/* Gathered rows are a cache line longer than they need be, to spread over the cache's sets. */
struct gathered {
    float *x, *z, *scratch;
    size_t x_stride, z_stride;
};

static struct gathered gathered_in(const struct conv_call *call) {
    const struct conv_layout *layout = &call->layout;
    return (struct gathered){call->scratch + layout->tiles_at, call->scratch + layout->sums_at,
                             call->scratch + layout->matmul_at, layout->channels + CONV_PADDING,
                             layout->filters + CONV_PADDING};
}

static void gather_x(const struct gathered *to, const float *x, const struct pairs *pairs,
                     size_t channels) {
    for (size_t i = 0; i < pairs->count; i++)
        copy_floats(to->x + i * to->x_stride, x + pairs->x[i] * channels, channels);
}

static void add_to_pixels(float *image, const size_t *pixels, struct matrix_block from) {
    for (size_t i = 0; i < from.rows; i++) {
        float *pixel = image + pixels[i] * from.columns;
        fast_add(pixel, pixel, from.values + i * from.stride, from.columns);
    }
}

void taps_forward(float *y, const float *x, const float *weights, const float *bias, size_t images,
                  const struct conv_call *call) {
    const struct window *w = &call->conv->window;
    const size_t filters = call->conv->filters, floats = images * conv_y_floats(call->conv);
    const struct gathered rows = gathered_in(call);
    for (size_t at = 0; bias && at < floats; at += filters)
        copy_floats(y + at, bias, filters);
    if (!bias)
        zero_floats(y, floats);
    for (struct pairs pairs = {0}; pairs_next(&pairs, w, images);) {
        gather_x(&rows, x, &pairs, w->channels);
        fast_matmul(
            &(struct matmul){
                .m = pairs.count,
                .n = filters,
                .k = w->channels,
                .c = rows.z,
                .c_stride = rows.z_stride,
                .a = rows.x,
                .a_stride = rows.x_stride,
                .b = weights + pairs.tap * w->channels * filters,
                .b_stride = filters,
            },
            rows.scratch);
        add_to_pixels(y, pairs.y,
                      (struct matrix_block){rows.z, pairs.count, filters, rows.z_stride});
    }
    if (call->conv->relu)
        fast_relu_forward(y, y, floats);
}

void taps_pack(float *packed, const float *weights, const struct conv_call *call) {
    const struct window *w = &call->conv->window;
    const size_t filters = call->conv->filters, stride = call->layout.channels;
    for (size_t tap = 0; tap < w->size_h * w->size_w; tap++)
        copy_transposed(packed + tap * filters * stride, stride,
                        (struct matrix_block){weights + tap * w->channels * filters, w->channels,
                                              filters, filters});
}

static void gather_dz(const struct gathered *to, const struct conv_gradients *g,
                      const struct pairs *pairs, const struct conv *conv) {
    for (size_t i = 0; i < pairs->count; i++) {
        size_t at = pairs->y[i] * conv->filters;
        if (conv->relu)
            fast_relu_backward(to->z + i * to->z_stride, g->dy + at, g->y + at, conv->filters);
        else
            copy_floats(to->z + i * to->z_stride, g->dy + at, conv->filters);
    }
}

void taps_backward(const struct conv_gradients *g, size_t images, const struct conv_call *call) {
    const struct window *w = &call->conv->window;
    const size_t filters = call->conv->filters, channels = w->channels;
    const struct gathered rows = gathered_in(call);
    if (g->dx)
        zero_floats(g->dx, images * conv_x_floats(call->conv));
    for (struct pairs pairs = {0}; pairs_next(&pairs, w, images);) {
        gather_dz(&rows, g, &pairs, call->conv);
        if (g->dweights) {
            gather_x(&rows, g->x, &pairs, channels);
            fast_matmul(
                &(struct matmul){
                    .m = channels,
                    .n = filters,
                    .k = pairs.count,
                    .c = g->dweights + pairs.tap * channels * filters,
                    .c_stride = filters,
                    .a = rows.x,
                    .a_stride = rows.x_stride,
                    .transpose_a = true,
                    .b = rows.z,
                    .b_stride = rows.z_stride,
                    .accumulate = true,
                },
                rows.scratch);
        }
        if (g->dx) {
            fast_matmul(
                &(struct matmul){
                    .m = pairs.count,
                    .n = channels,
                    .k = filters,
                    .c = rows.x,
                    .c_stride = rows.x_stride,
                    .a = rows.z,
                    .a_stride = rows.z_stride,
                    .b = g->packed + pairs.tap * filters * call->layout.channels,
                    .b_stride = call->layout.channels,
                },
                rows.scratch);
            add_to_pixels(g->dx, pairs.x,
                          (struct matrix_block){rows.x, pairs.count, channels, rows.x_stride});
        }
    }
}
