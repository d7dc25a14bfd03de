/* Pooling on its own, with any window. The vectors run across channels. */
#include <math.h>

#include "kernels/fast/fast.h"

enum {
    SMALL_WINDOW = 25
};

/* The input rows, or columns, that a window covers once its padding is left out. */
struct window_span {
    size_t first, end;
};

static struct window_span span_of(size_t start, size_t size, size_t pad, size_t limit) {
    return (struct window_span){size_max(start, pad) - pad, size_min(start + size - pad, limit)};
}

/* A small window takes time in proportion to the image, so only a large one checks for a stop. */
INLINE bool is_abandoned(const struct window *w) {
    return w->size_h * w->size_w > SMALL_WINDOW && abandon_is_due();
}

static void pool_pixel(float *y, uint32_t *winners, const float *image, struct window_span rows,
                       struct window_span columns, const struct window *w) {
    for (size_t c = 0; c < w->channels; c += LANES) {
        size_t left = w->channels - c;
        vec best = vec_splat(-INFINITY);
        ivec winner = ivec_splat((int32_t)(rows.first * w->in_w + columns.first));
        for (size_t row = rows.first; row < rows.end; row++) {
            for (size_t column = columns.first; column < columns.end; column++) {
                size_t pixel = row * w->in_w + column;
                vec value = vec_load_upto(image + pixel * w->channels + c, left);
                ivec wins = vec_beats(value, best);
                best = vec_select(wins, value, best);
                winner = ivec_select(wins, ivec_splat((int32_t)pixel), winner);
            }
        }
        vec_store_upto(y + c, best, left);
        if (winners && left >= LANES)
            memcpy(winners + c, &winner, sizeof winner);
        else if (winners)
            for (size_t lane = 0; lane < left; lane++)
                winners[c + lane] = (uint32_t)winner[lane];
    }
}

void fast_max_pool_forward(float *y, uint32_t *winners, const float *x, size_t images,
                           const struct window *w) {
    size_t at = 0;
    for (size_t image = 0; image < images; image++, x += w->in_h * w->in_w * w->channels) {
        for (size_t i = 0; i < w->out_h; i++) {
            struct window_span rows = span_of(i * w->stride_h, w->size_h, w->pad_top, w->in_h);
            for (size_t j = 0; j < w->out_w && !is_abandoned(w); j++, at += w->channels) {
                struct window_span columns =
                    span_of(j * w->stride_w, w->size_w, w->pad_left, w->in_w);
                pool_pixel(y + at, winners ? winners + at : NULL, x, rows, columns, w);
            }
        }
    }
}

void fast_max_pool_backward(float *dx, const float *dy, const uint32_t *winners, size_t images,
                            const struct window *w) {
    const size_t channels = w->channels;
    const size_t image_floats = w->in_h * w->in_w * channels;
    for (size_t image = 0; image < images; image++, dx += image_floats) {
        memset(dx, 0, image_floats * sizeof(float));
        for (size_t i = 0; i < w->out_h * w->out_w; i++, dy += channels, winners += channels)
            for (size_t c = 0; c < channels; c++)
                dx[winners[c] * channels + c] += dy[c];
    }
}

static void average_pixel(float *y, const float *image, struct window_span rows,
                          struct window_span columns, const struct window *w) {
    const float share = 1 / (float)(w->size_h * w->size_w);
    for (size_t c = 0; c < w->channels; c += LANES) {
        size_t left = w->channels - c;
        vec sum = vec_zero();
        for (size_t row = rows.first; row < rows.end; row++)
            for (size_t column = columns.first; column < columns.end; column++)
                sum += vec_load_upto(image + (row * w->in_w + column) * w->channels + c, left);
        vec_store_upto(y + c, sum * share, left);
    }
}

void fast_avg_pool_forward(float *y, const float *x, size_t images, const struct window *w) {
    for (size_t image = 0; image < images; image++, x += w->in_h * w->in_w * w->channels) {
        for (size_t i = 0; i < w->out_h; i++) {
            struct window_span rows = span_of(i * w->stride_h, w->size_h, w->pad_top, w->in_h);
            for (size_t j = 0; j < w->out_w && !is_abandoned(w); j++, y += w->channels) {
                struct window_span columns =
                    span_of(j * w->stride_w, w->size_w, w->pad_left, w->in_w);
                average_pixel(y, x, rows, columns, w);
            }
        }
    }
}

static void spread_pixel(float *dx, const float *dy, struct window_span rows,
                         struct window_span columns, const struct window *w) {
    const float share = 1 / (float)(w->size_h * w->size_w);
    for (size_t c = 0; c < w->channels; c += LANES) {
        size_t left = w->channels - c;
        vec part = vec_load_upto(dy + c, left) * share;
        for (size_t row = rows.first; row < rows.end; row++) {
            for (size_t column = columns.first; column < columns.end; column++) {
                float *at = dx + (row * w->in_w + column) * w->channels + c;
                vec_store_upto(at, vec_load_upto(at, left) + part, left);
            }
        }
    }
}

void fast_avg_pool_backward(float *dx, const float *dy, size_t images, const struct window *w) {
    const size_t image_floats = w->in_h * w->in_w * w->channels;
    for (size_t image = 0; image < images; image++, dx += image_floats) {
        memset(dx, 0, image_floats * sizeof(float));
        for (size_t i = 0; i < w->out_h; i++) {
            struct window_span rows = span_of(i * w->stride_h, w->size_h, w->pad_top, w->in_h);
            for (size_t j = 0; j < w->out_w && !is_abandoned(w); j++, dy += w->channels) {
                struct window_span columns =
                    span_of(j * w->stride_w, w->size_w, w->pad_left, w->in_w);
                spread_pixel(dx, dy, rows, columns, w);
            }
        }
    }
}
