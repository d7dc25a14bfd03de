/* The dense backward convolution. For each image it undoes the pool and ReLU to get dz, the
 * gradient of the convolution's own result, and then takes both gradients as products with it.
 *
 * dx is a convolution of dz with the weights flipped and transposed. With a stride, pixels whose
 * coordinates leave the same remainders meet the same taps, and each such class is one product. So
 * the packed weights are [size_h, size_w, filters, channels], the rows from last to first, and the
 * columns by remainder and then from last to first. */
#include "kernels/fast/conv_parts.h"

/* How many of 0..count-1 leave `remainder` when divided by `stride`. */
static size_t class_size(size_t count, size_t stride, size_t remainder) {
    return (count + stride - 1 - remainder) / stride;
}

/* The packed column at which a remainder's taps start. */
static size_t class_start(const struct window *w, size_t remainder) {
    return remainder * (w->size_w / w->stride_w) + size_min(remainder, w->size_w % w->stride_w);
}

void fast_conv_pack(float *packed, const float *weights, const struct conv *conv) {
    const struct conv_call call = {conv, conv_layout_of(conv)};
    if (call.layout.sparse) {
        sparse_pack(packed, weights, &call);
        return;
    }
    const struct window *w = &conv->window;
    if (call.layout.channels != w->channels || call.layout.filters != conv->filters)
        zero_floats(packed, call.layout.packed_floats);
    for (size_t i = 0; i < w->size_h; i++) {
        for (size_t j = 0; j < w->size_w; j++, weights += w->channels * conv->filters) {
            size_t column = class_start(w, j % w->stride_w) + (w->size_w - 1 - j) / w->stride_w;
            size_t tap = (w->size_h - 1 - i) * w->size_w + column;
            copy_transposed(
                packed + tap * call.layout.filters * call.layout.channels, call.layout.channels,
                (struct matrix_block){weights, w->channels, conv->filters, conv->filters});
        }
    }
}

/* Makes one row of dz from the row of y that starts at `at`. */
static void undo_relu(float *dz, const struct conv_gradients *g, size_t at,
                      const struct conv_call *call) {
    const size_t filters = call->conv->filters;
    const size_t pixel = call->layout.dz.pixel;
    const float *y = call->conv->relu ? g->y : NULL;
    const float *dy = g->dy;
    for (size_t j = call->layout.z_w; j > 0; j--, dz += pixel, at += filters) {
        for (size_t f = 0; f < filters; f += LANES) {
            vec gradient = vec_load_upto(dy + at + f, filters - f);
            if (y)
                gradient = vec_relu_gradient(gradient, vec_load_upto(y + at + f, filters - f));
            vec_store(dz + f, gradient);
        }
    }
}

/* Makes pool_h rows of dz from one row of y. */
INLINE void undo_pool(float *dz, const float *dy, const uint8_t *winners,
                      const struct conv_call *call, size_t pool_h, size_t pool_w) {
    const size_t filters = call->conv->filters;
    const size_t row = call->layout.dz.row;
    const size_t pixel = call->layout.dz.pixel;
    const size_t z_w = call->layout.z_w;
    for (size_t column = 0; column < z_w; column += pool_w, dy += filters, winners += filters) {
        for (size_t f = 0; f < filters; f += LANES) {
            vec gradient = vec_load_upto(dy + f, filters - f);
            ivec winner = ivec_from_bytes_upto(winners + f, filters - f);
            IN_PAIRS
            for (size_t i = 0; i < pool_h; i++) {
                IN_PAIRS
                for (size_t j = 0; j < pool_w; j++) {
                    ivec won = winner == (int32_t)(i * pool_w + j);
                    vec_store(dz + i * row + (column + j) * pixel + f,
                              vec_select(won, gradient, vec_zero()));
                }
            }
        }
    }
}

/* Makes `rows` rows of an image's dz, starting with row `top`. */
static void make_dz(float *dz, const struct conv_gradients *g, size_t image, size_t top,
                    size_t rows, const struct conv_call *call) {
    const struct conv *conv = call->conv;
    const size_t step = size_max(conv->pool_h, 1);
    const size_t y_row = conv_y_width(conv) * conv->filters;
    size_t at = image * conv_y_floats(conv) + top / step * y_row;
    for (size_t i = 0; i < rows; i += step, at += y_row, dz += step * call->layout.dz.row) {
        if (!conv->pool_h)
            undo_relu(dz, g, at, call);
        else if (conv->pool_h == 2 && conv->pool_w == 2)
            undo_pool(dz, g->dy + at, g->winners + at, call, 2, 2);
        else
            undo_pool(dz, g->dy + at, g->winners + at, call, conv->pool_h, conv->pool_w);
    }
}

/* Adds the gradient from `rows` rows of dz, whose first patch is at x. */
static void add_dweights(float *dweights, const float *x, const float *dz, size_t rows,
                         const struct conv_call *call) {
    const struct window *w = &call->conv->window;
    const struct conv_layout *layout = &call->layout;
    product_run(&(struct product){
        .lines = w->size_h,
        .rows = w->size_w * w->channels,
        .columns = call->conv->filters,
        .runs = rows,
        .depth = layout->z_w,
        .a = x,
        .a_line = layout->x.row,
        .a_row = 1,
        .a_run = w->stride_h * layout->x.row,
        .a_k = w->stride_w * layout->x.pixel,
        .b = dz,
        .b_run = layout->dz.row,
        .b_k = layout->dz.pixel,
        .c = dweights,
        .c_line = w->size_w * w->channels * call->conv->filters,
        .c_row = call->conv->filters,
        .accumulate = true,
        .prefetches = call->conv->prefetches,
    });
}

/* Computes the pixels of dx that are a whole number of strides from (top, left). */
static void find_dx_class(float *dx, const float *dz, const float *packed, size_t top, size_t left,
                          const struct conv_call *call) {
    const struct window *w = &call->conv->window;
    const struct conv_layout *layout = &call->layout;
    const size_t tap = layout->filters * layout->channels;
    const size_t row = top + w->pad_top;
    const size_t column = left + w->pad_left;
    const size_t taps_h = class_size(w->size_h, w->stride_h, row % w->stride_h);
    const size_t taps_w = class_size(w->size_w, w->stride_w, column % w->stride_w);
    struct product p = {
        .lines = class_size(w->in_h, w->stride_h, top),
        .rows = class_size(w->in_w, w->stride_w, left),
        .columns = w->channels,
        .a = dz,
        .b = packed,
        .c = dx + (top * w->in_w + left) * w->channels,
        .c_line = w->stride_h * w->in_w * w->channels,
        .c_row = w->stride_w * w->channels,
    };
    /* A stride larger than the window passes over some pixels, whose sums are then empty. */
    if (taps_h > 0 && taps_w > 0) {
        p.runs = taps_h;
        p.depth = taps_w * layout->filters;
        p.a += (layout->dz.top + row / w->stride_h + 1 - taps_h) * layout->dz.row +
               (layout->dz.left + column / w->stride_w + 1 - taps_w) * layout->dz.pixel;
        p.a_line = p.a_run = layout->dz.row;
        p.a_row = layout->dz.pixel;
        p.a_k = 1;
        size_t first_row = (w->size_h - 1 - row % w->stride_h) % w->stride_h;
        p.b += (first_row * w->size_w + class_start(w, column % w->stride_w)) * tap;
        p.b_run = w->stride_h * w->size_w * tap;
        p.b_k = layout->channels;
    }
    product_run(&p);
}

static void find_dx(float *dx, const float *framed_dz, const float *packed, bool first,
                    const struct conv_call *call) {
    const struct window *w = &call->conv->window;
    const struct conv_layout *layout = &call->layout;
    if (!layout->winograd) {
        for (size_t top = 0; top < size_min(w->stride_h, w->in_h); top++)
            for (size_t left = 0; left < size_min(w->stride_w, w->in_w); left++)
                find_dx_class(dx, framed_dz, packed, top, left, call);
        return;
    }
    struct winograd shape = {
        .height = w->in_h,
        .width = w->in_w,
        .inputs = call->conv->filters,
        .outputs = w->channels,
        .in = framed_dz + w->pad_top * layout->dz.row + w->pad_left * layout->dz.pixel,
        .in_row = layout->dz.row,
        .in_pixel = layout->dz.pixel,
        .out_row = w->in_w * w->channels,
        .out_pixel = w->channels,
    };
    if (first)
        winograd_set_weights(call, &shape, packed, layout->filters * layout->channels,
                             layout->channels);
    winograd_convolve(dx, NULL, false, call, &shape);
}

static void gather_dweights(const float *x, const float *dz, bool first,
                            const struct conv_call *call) {
    const struct conv_layout *layout = &call->layout;
    struct winograd shape = {
        .height = layout->z_h,
        .width = layout->z_w,
        .inputs = call->conv->window.channels,
        .outputs = call->conv->filters,
        .in = x,
        .in_row = layout->x.row,
        .in_pixel = layout->x.pixel,
        .out_row = layout->dz.row,
        .out_pixel = layout->dz.pixel,
    };
    winograd_gather_dweights(dz, first, call, &shape);
}

static void dense_backward(const struct conv_gradients *g, size_t images,
                           const struct conv_call *call) {
    const struct conv *conv = call->conv;
    const struct conv_layout *layout = &call->layout;
    float *framed_dz = call->scratch + layout->dz_at;
    float *dz = framed_dz + layout->dz.top * layout->dz.row + layout->dz.left * layout->dz.pixel;
    /* Otherwise each band can take the place of the last, which is still in cache. */
    const bool whole = g->dx || layout->winograd;
    /* Between the last vector of filters and the next pixel there may be padding to clear too. */
    const bool gaps = size_round_up(conv->filters, LANES) < layout->filters;
    if (whole)
        frame_clear_border(framed_dz, &layout->dz, gaps ? 0 : layout->z_h, layout->z_w);

    for (size_t image = 0; image < images; image++) {
        const float *x = g->dweights ? frame_image(call, g->x, image) : NULL;
        for (size_t top = 0; top < layout->z_h; top += layout->band) {
            size_t rows = size_min(layout->band, layout->z_h - top);
            float *band = whole ? dz + top * layout->dz.row : dz;
            make_dz(band, g, image, top, rows, call);
            if (x && !layout->winograd)
                add_dweights(g->dweights, x + top * conv->window.stride_h * layout->x.row, band,
                             rows, call);
        }
        if (x && layout->winograd)
            gather_dweights(x, dz, image == 0, call);
        if (g->dx)
            find_dx(g->dx + image * conv_x_floats(conv), framed_dz, g->packed, image == 0, call);
    }
    if (g->dweights && layout->winograd)
        winograd_add_dweights(g->dweights, call);
}

static void add_dbias(const struct conv_gradients *g, size_t images, const struct conv *conv) {
    const size_t filters = conv->filters;
    const size_t end = images * conv_y_floats(conv);
    for (size_t f = 0; f < filters; f += LANES) {
        const size_t left = filters - f;
        vec sum = vec_zero();
        for (size_t at = f; at < end; at += filters) {
            vec dy = vec_load_upto(g->dy + at, left);
            if (conv->pool_h)
                dy = vec_select(ivec_from_bytes_upto(g->winners + at, left) == CONV_CUT_OFF,
                                vec_zero(), dy);
            else if (conv->relu)
                dy = vec_relu_gradient(dy, vec_load_upto(g->y + at, left));
            sum += dy;
        }
        vec_store_upto(g->dbias + f, vec_load_upto(g->dbias + f, left) + sum, left);
    }
}

void fast_conv_backward(const struct conv_gradients *g, size_t images, const struct conv *conv,
                        float *scratch) {
    if (images == 0)
        return;
    const struct conv_call call = {conv, conv_layout_of(conv), scratch};
    if (g->dbias)
        add_dbias(g, images, conv);
    if (call.layout.sparse)
        sparse_backward(g, images, &call);
    else if (g->dx || g->dweights)
        dense_backward(g, images, &call);
}
