/* Winograd's F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity. A 6x6 square of the input and
 * a 3x3 filter are each transformed into 36 points, whose products give 4x4 outputs. That takes a
 * quarter of the direct method's multiplications, and rounds about four times as much.
 *
 * As in winograd.c, a transform is one rule applied both ways, and the weights' gradient goes
 * through the rules' transposes. The filter's rule is 24 times the usual one, which leaves it no
 * fractions, so small whole numbers give exact results. */
#include <math.h>

#include "kernels/fast/conv_method.h"

enum {
    SIDE = WINOGRAD4_SIDE,
    SPAN = SIDE + 2,
    POINTS = WINOGRAD4_POINTS,
    TAPS = WINOGRAD4_TAPS,
    TAP_ROWS = 16, /* channels whose taps are gathered at a time */
};

/* Its relative error is 2^-27, too little to move a quotient that a float can hold. */
static const float unscale = 1.F / (24 * 24);

static const float zeros[WINOGRAD4_INPUTS_MAX];

INLINE vec plus_times(vec a, float factor, vec b) {
    return vec_fma(vec_splat(factor), b, a);
}

/* A rule works on one column or row of a square, in place. */
INLINE void input_rule(vec v[SPAN]) {
    vec even = v[4] - v[2], odd = v[3] - v[1];
    vec far_even = plus_times(v[4], -4, v[2]), far_odd = plus_times(v[3], -4, v[1]);
    v[0] = plus_times(even, 4, v[0] - v[2]);
    v[5] = plus_times(v[5] - v[3], -4, odd);
    v[1] = far_even + far_odd;
    v[2] = far_even - far_odd;
    v[3] = plus_times(even, 2, odd);
    v[4] = plus_times(even, -2, odd);
}

INLINE void weight_rule(vec v[SPAN]) {
    vec ends = (v[0] + v[2]) * -4, far_ends = plus_times(v[0], 4, v[2]), middle = v[1];
    v[0] *= 6;
    v[5] = v[2] * 24;
    v[1] = plus_times(ends, -4, middle);
    v[2] = plus_times(ends, 4, middle);
    v[3] = plus_times(far_ends, 2, middle);
    v[4] = plus_times(far_ends, -2, middle);
}

INLINE void weight_rule_transposed(vec v[SPAN]) {
    vec near = v[1] + v[2], far = v[3] + v[4];
    v[0] = plus_times(plus_times(far, -4, near), 6, v[0]);
    v[1] = plus_times((v[3] - v[4]) * 2, -4, v[1] - v[2]);
    v[2] = plus_times((far - near) * 4, 24, v[5]);
}

INLINE void output_rule(vec v[SPAN]) {
    vec near = v[1] + v[2], near_odd = v[1] - v[2], far = v[3] + v[4], far_odd = v[3] - v[4];
    v[0] += near + far;
    v[1] = plus_times(near_odd, 2, far_odd);
    v[2] = plus_times(near, 4, far);
    v[3] = plus_times(near_odd, 8, far_odd) + v[5];
}

INLINE void output_rule_transposed(vec v[SPAN]) {
    vec even = v[0] + v[2], odd = v[1] + v[3];
    vec far_even = plus_times(v[0], 4, v[2]), far_odd = plus_times(v[1], 4, v[3]);
    v[5] = v[3];
    v[1] = even + odd;
    v[2] = even - odd;
    v[3] = plus_times(far_even, 2, far_odd);
    v[4] = plus_times(far_even, -2, far_odd);
}

/* A square does not fit the registers, so a transform takes two passes, each of which finishes a
 * line before it loads the next. The first goes down the columns of `size` by `size` pixels. */
INLINE void transform_pixels(vec half[SPAN][SPAN], void rule(vec *), size_t size,
                             const float *const *pixels, size_t at, size_t lanes) {
    UNROLLED
    for (size_t j = 0; j < size; j++) {
        UNROLLED
        for (size_t i = 0; i < size; i++)
            half[j][i] = vec_load_upto(pixels[i * size + j] + at, lanes);
        rule(half[j]);
    }
}

INLINE void transform_points(vec half[SPAN][SPAN], void rule(vec *), const float *points,
                             size_t stride) {
    UNROLLED
    for (size_t j = 0; j < SPAN; j++) {
        UNROLLED
        for (size_t i = 0; i < SPAN; i++, points += stride)
            half[j][i] = vec_load(points);
        rule(half[j]);
    }
}

/* The second pass makes one line of the result from the `size` lines of the first. */
INLINE void finish_line(vec line[SPAN], vec half[SPAN][SPAN], void rule(vec *), size_t size,
                        size_t i) {
    UNROLLED
    for (size_t j = 0; j < size; j++)
        line[j] = half[j][i];
    rule(line);
}

INLINE void pack_vector(float *points, size_t stride, void rule(vec *), size_t size,
                        const float *const *pixels, size_t at, size_t lanes) {
    vec half[SPAN][SPAN], line[SPAN];
    transform_pixels(half, rule, size, pixels, at, lanes);
    UNROLLED
    for (size_t i = 0; i < SPAN; i++) {
        finish_line(line, half, rule, size, i);
        UNROLLED
        for (size_t j = 0; j < SPAN; j++, points += stride)
            vec_store(points, line[j]);
    }
}

/* Transforms a square of pixels into one row of a block. */
INLINE void pack_square(const struct packed_block *to, size_t row, void rule(vec *), size_t size,
                        const float *const *pixels) {
    float *points = to->values + row * to->row;
    const size_t count = to->columns.count, stride = to->point;
    size_t at = 0;
    for (; at + LANES <= count; at += LANES)
        pack_vector(points + at, stride, rule, size, pixels, at, LANES);
    if (at < count)
        pack_vector(points + at, stride, rule, size, pixels, at, count - at);
}

/* An image, from the first channel that is wanted. */
struct plane {
    const float *values;
    size_t height, width, pixel;
};

/* Above or left of the image, coordinates have wrapped around. */
INLINE void find_pixels(const float **pixels, size_t size, struct plane plane, size_t top,
                        size_t left) {
    for (size_t i = top, done = 0; done < size; i++, done++) {
        UNROLLED
        for (size_t j = 0; j < size; j++)
            *pixels++ = i < plane.height && left + j < plane.width
                            ? plane.values + (i * plane.width + left + j) * plane.pixel
                            : zeros;
    }
}

static void pack_inputs(const struct packed_block *to, const struct correlation *c) {
    const struct window *w = &c->window;
    struct place place = place_at(w, SIDE, to->rows.first);
    for (size_t row = 0; row < to->rows.count; row++, place_advance(&place, w, SIDE)) {
        const float *image = c->in + place.image * w->in_h * w->in_w * w->channels;
        const float *pixels[POINTS];
        find_pixels(pixels, SPAN,
                    (struct plane){image + to->columns.first, w->in_h, w->in_w, w->channels},
                    place.top - w->pad_top, place.left - w->pad_left);
        pack_square(to, row, input_rule, SPAN, pixels);
    }
}

static void pack_gradients(const struct packed_block *to, const float *dout,
                           const struct correlation *c) {
    const struct window *w = &c->window;
    struct place place = place_at(w, SIDE, to->rows.first);
    for (size_t row = 0; row < to->rows.count; row++, place_advance(&place, w, SIDE)) {
        const float *image = dout + place.image * c->out_image;
        const float *pixels[SIDE * SIDE];
        find_pixels(pixels, SIDE,
                    (struct plane){image + to->columns.first, w->out_h, w->out_w, c->outputs},
                    place.top, place.left);
        pack_square(to, row, output_rule_transposed, SIDE, pixels);
    }
}

static void pack_weights(const struct packed_block *to, const struct correlation *c) {
    _Alignas(vec) float taps[TAPS][TAP_ROWS * CONV_STRIP];
    for (size_t done = 0; done < to->rows.count; done += TAP_ROWS) {
        const struct slice rows = {to->rows.first + done,
                                   size_min(TAP_ROWS, to->rows.count - done)};
        for (size_t tap = 0; tap < TAPS; tap++)
            copy_tap(taps[tap], c, tap, rows, to->columns);
        for (size_t row = 0; row < rows.count; row++) {
            const float *pixels[TAPS];
            UNROLLED
            for (size_t tap = 0; tap < TAPS; tap++)
                pixels[tap] = taps[tap] + row * CONV_STRIP;
            pack_square(to, done + row, weight_rule, 3, pixels);
        }
    }
}

/* Where a square of results goes, and how much of it is inside the array. */
struct square {
    float *corner;
    size_t row, pixel;
    size_t height, width, lanes;
    vec bias, least;
};

/* The points were stored row by row, so the first pass goes along rows, and the second makes a
 * column at a time. */
INLINE void store_vector(struct square to, void rule(vec *), size_t size, const float *points,
                         size_t stride) {
    vec half[SPAN][SPAN], line[SPAN];
    transform_points(half, rule, points, stride);
    UNROLLED
    for (size_t j = 0; j < size; j++) {
        finish_line(line, half, rule, SPAN, j);
        UNROLLED
        for (size_t i = 0; i < size; i++)
            if (i < to.height && j < to.width)
                vec_store_upto(to.corner + i * to.row + j * to.pixel,
                               vec_max(to.least, line[i] * unscale + to.bias), to.lanes);
    }
}

/* Constant sizes take every test out of the usual case. */
INLINE void store_square(struct square to, void rule(vec *), size_t size, const float *points,
                         size_t stride) {
    if (to.height >= size && to.width >= size && to.lanes >= LANES) {
        to.height = to.width = size;
        to.lanes = LANES;
        store_vector(to, rule, size, points, stride);
    } else {
        store_vector(to, rule, size, points, stride);
    }
}

static void store_outputs(float *out, const struct packed_block *from,
                          const struct correlation *c) {
    const struct window *w = &c->window;
    struct square to = {.row = c->out_row, .pixel = c->out_pixel};
    to.least = vec_splat(c->relu ? 0 : -INFINITY);
    struct place place = place_at(w, SIDE, from->rows.first);
    for (size_t row = 0; row < from->rows.count; row++, place_advance(&place, w, SIDE)) {
        to.height = w->out_h - place.top;
        to.width = w->out_w - place.left;
        for (size_t j = 0; j < from->columns.count; j += LANES) {
            to.corner = out + place_offset(c, place) + from->columns.first + j;
            to.lanes = from->columns.count - j;
            if (c->bias)
                to.bias = vec_load_upto(c->bias + from->columns.first + j, to.lanes);
            store_square(to, output_rule, SIDE, from->values + row * from->row + j, from->point);
        }
    }
}

static void store_dweights(float *to, size_t tap, const struct packed_block *from) {
    struct square taps = {NULL, 3 * tap, tap, 3, 3, LANES, .least = vec_splat(-INFINITY)};
    for (size_t row = 0; row < from->rows.count; row++) {
        for (size_t j = 0; j < from->columns.count; j += LANES) {
            taps.corner = to + row * CONV_STRIP + j;
            store_vector(taps, weight_rule_transposed, 3, from->values + row * from->row + j,
                         from->point);
        }
    }
}

const struct conv_method winograd4_method = {
    SIDE, pack_inputs, pack_weights, store_dweights, pack_gradients, store_outputs,
};
