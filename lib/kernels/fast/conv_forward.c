/* The forward convolution. With channels last, a row of a window is one stretch of memory, so the
 * product reads patches straight from the image. With a pool, a band of rows is computed into
 * scratch and pooled while it is in cache. */
#include "kernels/fast/conv_parts.h"

struct forward {
    struct conv_call call;
    const float *weights, *bias;
    size_t weights_stride;
};

static void prepare_weights(struct forward *f) {
    const struct conv *conv = f->call.conv;
    const struct window *w = &conv->window;
    if (f->call.layout.winograd) {
        struct winograd shape = {.inputs = w->channels, .outputs = conv->filters};
        winograd_set_weights(&f->call, &shape, f->weights, w->channels * conv->filters,
                             conv->filters);
    } else if (conv->filters % LANES != 0) {
        float *padded = f->call.scratch + f->call.layout.weights_at;
        size_t patch = w->size_h * w->size_w * w->channels;
        f->weights_stride = f->call.layout.filters;
        copy_block(padded, f->weights_stride,
                   (struct matrix_block){f->weights, patch, conv->filters, conv->filters});
        f->weights = padded;
    }
}

/* Computes `rows` rows of z, whose pixels are `pixel` floats apart, from the frame's row `x`. */
static void convolve(float *z, size_t pixel, const float *x, size_t rows, bool relu,
                     const struct forward *f) {
    const struct conv *conv = f->call.conv;
    const struct conv_layout *layout = &f->call.layout;
    const struct window *w = &conv->window;
    if (layout->winograd) {
        struct winograd shape = {
            .height = rows,
            .width = layout->z_w,
            .inputs = w->channels,
            .outputs = conv->filters,
            .in = x,
            .in_row = layout->x.row,
            .in_pixel = layout->x.pixel,
            .out_row = layout->z_w * pixel,
            .out_pixel = pixel,
        };
        winograd_convolve(z, f->bias, relu, &f->call, &shape);
        return;
    }
    product_run(&(struct product){
        .lines = rows,
        .rows = layout->z_w,
        .columns = conv->filters,
        .runs = w->size_h,
        .depth = w->size_w * w->channels,
        .a = x,
        .a_line = w->stride_h * layout->x.row,
        .a_row = w->stride_w * layout->x.pixel,
        .a_run = layout->x.row,
        .a_k = 1,
        .b = f->weights,
        .b_run = w->size_w * w->channels * f->weights_stride,
        .b_k = f->weights_stride,
        .c = z,
        .c_line = layout->z_w * pixel,
        .c_row = pixel,
        .bias = f->bias,
        .relu = relu,
        .prefetches = conv->prefetches,
    });
}

/* Makes one row of y. ReLU comes after the pool, where it has fewer values and the same effect. */
INLINE void pool_row(float *y, uint8_t *winners, const float *z, const struct conv_call *call,
                     size_t pool_h, size_t pool_w) {
    const size_t filters = call->conv->filters;
    const size_t pixel = call->layout.filters;
    const size_t z_w = call->layout.z_w;
    const bool relu = call->conv->relu;
    for (size_t column = 0, at = 0; column < z_w; column += pool_w, at += filters) {
        for (size_t f = 0; f < filters; f += LANES) {
            const float *corner = z + column * pixel + f;
            vec best = vec_load(corner);
            ivec winner = {0};
            IN_PAIRS
            for (size_t i = 0; i < pool_h; i++) {
                IN_PAIRS
                for (size_t j = i == 0; j < pool_w; j++) {
                    vec value = vec_load(corner + (i * z_w + j) * pixel);
                    ivec wins = vec_beats(value, best);
                    best = vec_select(wins, value, best);
                    winner = ivec_select(wins, ivec_splat((int32_t)(i * pool_w + j)), winner);
                }
            }
            if (relu) {
                winner = ivec_select(best <= 0, ivec_splat(CONV_CUT_OFF), winner);
                best = vec_relu(best);
            }
            vec_store_upto(y + at + f, best, filters - f);
            if (winners)
                ivec_to_bytes_upto(winners + at + f, winner, filters - f);
        }
    }
}

static void convolve_and_pool(float *y, uint8_t *winners, const float *x, const struct forward *f) {
    const struct conv *conv = f->call.conv;
    const struct conv_layout *layout = &f->call.layout;
    float *band = f->call.scratch + layout->band_at;
    const size_t y_row = conv_y_width(conv) * conv->filters;
    size_t at = 0;
    for (size_t top = 0; top < layout->z_h; top += layout->band) {
        size_t rows = size_min(layout->band, layout->z_h - top);
        convolve(band, layout->filters, x + top * conv->window.stride_h * layout->x.row, rows,
                 false, f);
        for (size_t i = 0; i < rows; i += conv->pool_h, at += y_row) {
            const float *z = band + i * layout->z_w * layout->filters;
            uint8_t *row_winners = winners ? winners + at : NULL;
            if (conv->pool_h == 2 && conv->pool_w == 2)
                pool_row(y + at, row_winners, z, &f->call, 2, 2);
            else
                pool_row(y + at, row_winners, z, &f->call, conv->pool_h, conv->pool_w);
        }
    }
}

void fast_conv_forward(float *y, uint8_t *winners, const float *x, const float *weights,
                       const float *bias, size_t images, const struct conv *conv, float *scratch) {
    struct forward f = {{conv, conv_layout_of(conv), scratch}, weights, bias, conv->filters};
    prepare_weights(&f);
    for (size_t image = 0; image < images; image++) {
        const float *framed = frame_image(&f.call, x, image);
        size_t at = image * conv_y_floats(conv);
        if (conv->pool_h)
            convolve_and_pool(y + at, winners ? winners + at : NULL, framed, &f);
        else
            convolve(y + at, conv->filters, framed, f.call.layout.z_h, conv->relu, &f);
    }
}
