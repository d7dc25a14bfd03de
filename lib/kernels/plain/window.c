/* Convolution and pooling, which slide a window over an image. */
#include <math.h>
#include <string.h>

#include "kernels/conv.h"
#include "kernels/conv_tiling.h"
#include "kernels/plain/plain.h"

static bool beats(float value, float best) {
    return value > best || isnan(value);
}

/* Finds the input pixel under tap number `tap` of output (i, j); false if it is padding. A
 * position before the edge wraps round to a huge one. */
static bool find_pixel(size_t *pixel, const struct window *w, size_t i, size_t j, size_t tap) {
    size_t row = i * w->stride_h + tap / w->size_w - w->pad_top;
    size_t column = j * w->stride_w + tap % w->size_w - w->pad_left;
    *pixel = row * w->in_w + column;
    return row < w->in_h && column < w->in_w;
}

/* The other way round: the output that has `pixel` under that tap, if there is one. */
static bool find_output(size_t *output, const struct window *w, size_t pixel, size_t tap) {
    size_t i = (pixel / w->in_w + w->pad_top - tap / w->size_w) / w->stride_h;
    size_t j = (pixel % w->in_w + w->pad_left - tap % w->size_w) / w->stride_w;
    size_t found;
    *output = i * w->out_w + j;
    return i < w->out_h && j < w->out_w && find_pixel(&found, w, i, j, tap) && found == pixel;
}

static float convolve(const float *x, const float *weights, const float *bias,
                      const struct conv *conv, size_t i, size_t j, size_t filter) {
    const struct window *w = &conv->window;
    double sum = bias ? bias[filter] : 0;
    for (size_t tap = 0; tap < w->size_h * w->size_w; tap++) {
        size_t pixel;
        if (!find_pixel(&pixel, w, i, j, tap))
            continue;
        for (size_t c = 0; c < w->channels; c++)
            sum += (double)x[pixel * w->channels + c] *
                   weights[(tap * w->channels + c) * conv->filters + filter];
    }
    return (float)sum;
}

/* Where an element of y comes from. Without a pool it is the only value in a window of one. */
struct conv_origin {
    size_t image, filter;
    size_t top, left; /* of its pool's window */
    size_t pool_size, pool_w;
};

static struct conv_origin origin_of(const struct conv *conv, size_t index) {
    size_t pool_h = conv->pool_h ? conv->pool_h : 1;
    size_t pool_w = conv->pool_h ? conv->pool_w : 1;
    size_t pixel = index / conv->filters;
    size_t row = pixel / conv_y_width(conv);
    return (struct conv_origin){
        .image = row / conv_y_height(conv),
        .filter = index % conv->filters,
        .top = row % conv_y_height(conv) * pool_h,
        .left = pixel % conv_y_width(conv) * pool_w,
        .pool_size = pool_h * pool_w,
        .pool_w = pool_w,
    };
}

static size_t image_floats(const struct window *w) {
    return w->in_h * w->in_w * w->channels;
}

static size_t y_floats(const struct conv *conv, size_t images) {
    return images * conv_y_height(conv) * conv_y_width(conv) * conv->filters;
}

void plain_conv_forward(float *y, uint8_t *winners, const float *x, const float *weights,
                        const float *bias, size_t images, const struct conv *conv, float *scratch) {
    (void)scratch;
    for (size_t index = 0; index < y_floats(conv, images); index++) {
        struct conv_origin o = origin_of(conv, index);
        float best = -INFINITY;
        size_t winner = 0;
        for (size_t p = 0; p < o.pool_size; p++) {
            float value = convolve(x + o.image * image_floats(&conv->window), weights, bias, conv,
                                   o.top + p / o.pool_w, o.left + p % o.pool_w, o.filter);
            if (beats(value, best)) {
                best = value;
                winner = p;
            }
        }
        y[index] = conv->relu ? relu(best) : best;
        if (conv->pool_h && winners)
            winners[index] = (uint8_t)(conv->relu && best <= 0 ? CONV_CUT_OFF : winner);
    }
}

void plain_conv_pack(float *packed, const float *weights, const struct conv *conv) {
    const struct window *w = &conv->window;
    memcpy(packed, weights, w->size_h * w->size_w * w->channels * conv->filters * sizeof(float));
}

/* Sends one element of dy back to the weights and the pixels that made it. */
static void send_back(const struct conv_gradients *g, const struct conv *conv, size_t index,
                      size_t winner) {
    const struct window *w = &conv->window;
    struct conv_origin o = origin_of(conv, index);
    float dy = g->dy[index];
    if (g->dbias)
        g->dbias[o.filter] += dy;
    for (size_t tap = 0; tap < w->size_h * w->size_w; tap++) {
        size_t pixel;
        if (!find_pixel(&pixel, w, o.top + winner / o.pool_w, o.left + winner % o.pool_w, tap))
            continue;
        for (size_t c = 0; c < w->channels; c++) {
            size_t input = o.image * image_floats(w) + pixel * w->channels + c;
            size_t weight = (tap * w->channels + c) * conv->filters + o.filter;
            if (g->dweights)
                g->dweights[weight] += dy * g->x[input];
            if (g->dx)
                g->dx[input] += dy * g->packed[weight];
        }
    }
}

void plain_conv_backward(const struct conv_gradients *g, size_t images, const struct conv *conv,
                         float *scratch) {
    (void)scratch;
    if (g->dx)
        memset(g->dx, 0, images * image_floats(&conv->window) * sizeof(float));
    for (size_t index = 0; index < y_floats(conv, images); index++) {
        size_t winner = 0;
        if (conv->pool_h)
            winner = g->winners[index];
        else if (conv->relu && g->y[index] <= 0)
            winner = CONV_CUT_OFF;
        if (winner != CONV_CUT_OFF)
            send_back(g, conv, index, winner);
    }
}

static float tiled_y(const struct tiled_conv *t, size_t index) {
    struct conv_origin o = origin_of(&t->conv, index);
    float z = convolve(t->x + o.image * image_floats(&t->conv.window), t->weights, t->bias,
                       &t->conv, o.top, o.left, o.filter);
    return t->conv.relu ? relu(z) : z;
}

static float tiled_dx(const struct tiled_conv *t, size_t index) {
    const struct window *w = &t->conv.window;
    const size_t filters = t->conv.filters, outputs = w->out_h * w->out_w;
    const size_t own = index % image_floats(w) / w->channels;
    const float *dy = t->dy + index / image_floats(w) * outputs * filters;
    double sum = 0;
    for (size_t tap = 0, output; tap < w->size_h * w->size_w; tap++) {
        if (!find_output(&output, w, own, tap))
            continue;
        for (size_t f = 0; f < filters; f++)
            sum += (double)dy[output * filters + f] *
                   t->weights[(tap * w->channels + index % w->channels) * filters + f];
    }
    return (float)sum;
}

static float tiled_dweight(const struct tiled_conv *t, size_t index) {
    const struct window *w = &t->conv.window;
    const size_t filters = t->conv.filters, tap = index / filters / w->channels;
    double sum = 0;
    for (size_t output = 0, pixel; output < t->images * w->out_h * w->out_w; output++) {
        size_t row = output / w->out_w;
        if (find_pixel(&pixel, w, row % w->out_h, output % w->out_w, tap))
            sum += (double)t->dy[output * filters + index % filters] *
                   t->x[row / w->out_h * image_floats(w) + pixel * w->channels +
                        index / filters % w->channels];
    }
    return (float)sum;
}

void plain_conv_pack_tile(const struct tiled_conv *t, size_t tile) {
    (void)t;
    (void)tile;
}

void plain_conv_tile(const struct tiled_conv *t, size_t tile, float *scratch) {
    (void)scratch;
    if (t->product == CONV_DWEIGHTS)
        return;
    const bool forward = t->product == CONV_Y;
    const struct slice own = slice_share(forward ? y_floats(&t->conv, t->images)
                                                 : t->images * image_floats(&t->conv.window),
                                         tile, conv_tiles_of(t).multiplying);
    for (size_t index = own.first; index < own.first + own.count; index++)
        t->result[index] = forward ? tiled_y(t, index) : tiled_dx(t, index);
}

struct slice plain_conv_sum_tile(const struct tiled_conv *t, size_t tile, float *scratch) {
    const struct slice rows = axis_block(conv_tiling_of(t).pieces, tile);
    const struct slice piece = {rows.first * t->conv.filters, rows.count * t->conv.filters};
    for (size_t i = 0; i < piece.count; i++)
        scratch[i] = tiled_dweight(t, piece.first + i);
    return piece;
}

static size_t first_value(struct slice pixels, const struct window *w) {
    return pixels.first * w->channels;
}

static size_t end_value(struct slice pixels, const struct window *w) {
    return (pixels.first + pixels.count) * w->channels;
}

/* Finds the input under tap number `tap` of the pool's output `index`; false if it is padding. */
static bool find_input(size_t *input, const struct window *w, size_t index, size_t tap) {
    size_t output = index / w->channels, row = output / w->out_w, pixel;
    bool real = find_pixel(&pixel, w, row % w->out_h, output % w->out_w, tap);
    *input = row / w->out_h * image_floats(w) + pixel * w->channels + index % w->channels;
    return real;
}

/* The other way round: the pool's output that has input `index` under that tap. */
static bool find_pooled(size_t *output, const struct window *w, size_t index, size_t tap) {
    size_t pixel;
    bool real = find_output(&pixel, w, index % image_floats(w) / w->channels, tap);
    *output =
        (index / image_floats(w) * w->out_h * w->out_w + pixel) * w->channels + index % w->channels;
    return real;
}

void plain_max_pool_forward(float *y, uint32_t *winners, const float *x, struct slice pixels,
                            const struct window *w) {
    for (size_t index = first_value(pixels, w); index < end_value(pixels, w); index++) {
        size_t winner = SIZE_MAX;
        for (size_t tap = 0, input; tap < w->size_h * w->size_w; tap++)
            if (find_input(&input, w, index, tap) &&
                (winner == SIZE_MAX || beats(x[input], x[winner])))
                winner = input;
        y[index] = x[winner];
        if (winners)
            winners[index] = (uint32_t)(winner % image_floats(w) / w->channels);
    }
}

void plain_max_pool_backward(float *dx, const float *dy, const uint32_t *winners,
                             struct slice pixels, const struct window *w) {
    for (size_t index = first_value(pixels, w); index < end_value(pixels, w); index++) {
        dx[index] = 0;
        for (size_t tap = w->size_h * w->size_w, output; tap-- > 0;)
            if (find_pooled(&output, w, index, tap) &&
                winners[output] == index % image_floats(w) / w->channels)
                dx[index] += dy[output];
    }
}

void plain_avg_pool_forward(float *y, const float *x, struct slice pixels, const struct window *w) {
    size_t taps = w->size_h * w->size_w, input;
    for (size_t index = first_value(pixels, w); index < end_value(pixels, w); index++) {
        double sum = 0;
        for (size_t tap = 0; tap < taps; tap++)
            sum += find_input(&input, w, index, tap) ? x[input] : 0;
        y[index] = (float)(sum / (double)taps);
    }
}

void plain_avg_pool_backward(float *dx, const float *dy, struct slice pixels,
                             const struct window *w) {
    size_t taps = w->size_h * w->size_w, output;
    for (size_t index = first_value(pixels, w); index < end_value(pixels, w); index++) {
        double sum = 0;
        for (size_t tap = 0; tap < taps; tap++)
            sum += find_pooled(&output, w, index, tap) ? dy[output] : 0;
        dx[index] = (float)(sum / (double)taps);
    }
}
