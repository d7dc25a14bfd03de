/* Pooling on its own, with any window. The vectors run across channels. Each pixel of dx gathers
 * from the windows that cover it, so any pixels can be done apart from the rest. */
#include <math.h>

#include "kernels/fast/fast.h"

enum {
    SMALL_WINDOW = 25
};

/* Some rows, or columns. */
struct window_span {
    size_t first, end;
};

/* One pixel of the array that is written, and those of the other array that it depends on. */
struct pooled_pixel {
    size_t at, in_image; /* its offset in floats, and its number within its image */
    size_t other_image;  /* an offset too */
    struct window_span rows, columns;
};

struct pool_arrays {
    float *to;
    const float *from;
    uint32_t *new_winners;
    const uint32_t *winners;
};

typedef void pixel_function(struct pool_arrays arrays, struct pooled_pixel p,
                            const struct window *w);

/* The inputs that a window covers once its padding is left out. */
INLINE struct window_span inputs_of(size_t start, size_t size, size_t pad, size_t limit) {
    return (struct window_span){size_max(start, pad) - pad, size_min(start + size - pad, limit)};
}

/* Moves a span of windows on to those that cover a later input, which is `padded` from the edge. */
INLINE struct window_span windows_over(struct window_span span, size_t padded, size_t size,
                                       size_t stride, size_t limit) {
    while (span.first * stride + size <= padded)
        span.first++;
    while (span.end < limit && span.end * stride <= padded)
        span.end++;
    return span;
}

/* A small window takes time in proportion to the image, so only a large one checks for a stop. */
INLINE bool is_abandoned(const struct window *w) {
    return w->size_h * w->size_w > SMALL_WINDOW && abandon_is_due();
}

INLINE void visit_pixels(pixel_function visit, struct pool_arrays arrays, struct slice pixels,
                         const struct window *window, bool backward) {
    const struct window w = *window;
    const size_t height = backward ? w.in_h : w.out_h, width = backward ? w.in_w : w.out_w;
    const size_t other_floats = (backward ? w.out_h * w.out_w : w.in_h * w.in_w) * w.channels;
    for (size_t at = pixels.first, end = at + pixels.count; at < end && !is_abandoned(&w);) {
        const size_t i = at / width % height;
        struct pooled_pixel p = {.other_image = at / width / height * other_floats};
        p.rows = backward ? windows_over(p.rows, i + w.pad_top, w.size_h, w.stride_h, w.out_h)
                          : inputs_of(i * w.stride_h, w.size_h, w.pad_top, w.in_h);
        for (size_t j = at % width; j < width && at < end && !is_abandoned(&w); j++, at++) {
            p.at = at * w.channels;
            p.in_image = i * width + j;
            p.columns = backward
                            ? windows_over(p.columns, j + w.pad_left, w.size_w, w.stride_w, w.out_w)
                            : inputs_of(j * w.stride_w, w.size_w, w.pad_left, w.in_w);
            visit(arrays, p, &w);
        }
    }
}

INLINE void find_largest(struct pool_arrays a, struct pooled_pixel p, const struct window *w) {
    for (size_t c = 0; c < w->channels; c += LANES) {
        size_t left = w->channels - c;
        vec best = vec_splat(-INFINITY);
        ivec winner = ivec_splat((int32_t)(p.rows.first * w->in_w + p.columns.first));
        for (size_t row = p.rows.first; row < p.rows.end; row++) {
            for (size_t column = p.columns.first; column < p.columns.end; column++) {
                size_t pixel = row * w->in_w + column;
                vec value = vec_load_upto(a.from + p.other_image + pixel * w->channels + c, left);
                ivec wins = vec_beats(value, best);
                best = vec_select(wins, value, best);
                winner = ivec_select(wins, ivec_splat((int32_t)pixel), winner);
            }
        }
        vec_store_upto(a.to + p.at + c, best, left);
        if (a.new_winners)
            vec_store_upto((float *)(a.new_winners + p.at + c), (vec)winner, left);
    }
}

INLINE void gather_won(struct pool_arrays a, struct pooled_pixel p, const struct window *w) {
    for (size_t c = 0; c < w->channels; c += LANES) {
        size_t left = w->channels - c;
        vec sum = vec_zero();
        for (size_t row = p.rows.first; row < p.rows.end; row++) {
            for (size_t column = p.columns.first; column < p.columns.end; column++) {
                size_t at = p.other_image + (row * w->out_w + column) * w->channels + c;
                ivec winner = (ivec)vec_load_upto((const float *)(a.winners + at), left);
                sum += vec_select(winner == (int32_t)p.in_image, vec_load_upto(a.from + at, left),
                                  vec_zero());
            }
        }
        vec_store_upto(a.to + p.at + c, sum, left);
    }
}

/* Both passes of an average pool. The other array's rows have `width` pixels. */
INLINE void average(struct pool_arrays a, struct pooled_pixel p, const struct window *w,
                    size_t width) {
    const float share = 1 / (float)(w->size_h * w->size_w);
    for (size_t c = 0; c < w->channels; c += LANES) {
        size_t left = w->channels - c;
        const float *image = a.from + p.other_image + c;
        vec sum = vec_zero();
        for (size_t row = p.rows.first; row < p.rows.end; row++)
            for (size_t column = p.columns.first; column < p.columns.end; column++)
                sum += vec_load_upto(image + (row * width + column) * w->channels, left);
        vec_store_upto(a.to + p.at + c, sum * share, left);
    }
}

INLINE void average_inputs(struct pool_arrays a, struct pooled_pixel p, const struct window *w) {
    average(a, p, w, w->in_w);
}

INLINE void average_outputs(struct pool_arrays a, struct pooled_pixel p, const struct window *w) {
    average(a, p, w, w->out_w);
}

void fast_max_pool_forward(float *y, uint32_t *winners, const float *x, struct slice pixels,
                           const struct window *w) {
    visit_pixels(find_largest, (struct pool_arrays){y, x, .new_winners = winners}, pixels, w,
                 false);
}

void fast_max_pool_backward(float *dx, const float *dy, const uint32_t *winners,
                            struct slice pixels, const struct window *w) {
    visit_pixels(gather_won, (struct pool_arrays){dx, dy, .winners = winners}, pixels, w, true);
}

void fast_avg_pool_forward(float *y, const float *x, struct slice pixels, const struct window *w) {
    visit_pixels(average_inputs, (struct pool_arrays){y, x}, pixels, w, false);
}

void fast_avg_pool_backward(float *dx, const float *dy, struct slice pixels,
                            const struct window *w) {
    visit_pixels(average_outputs, (struct pool_arrays){dx, dy}, pixels, w, true);
}
