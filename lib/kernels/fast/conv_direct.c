/* The direct method of a large convolution, which packs the patch under each window as one row. */
#include <math.h>

#include "kernels/fast/conv_method.h"

/* Copies the values from `first` to `end` of one row of a window, with zeros for its padding. Those
 * from `real` to `real_end` are in the image, where the first of them is at `from`. */
INLINE void copy_line(float *to, const float *from, size_t first, size_t end, size_t real,
                      size_t real_end) {
    if (__builtin_expect(first < real || end > real_end, 0)) {
        zero_floats(to, end - first);
        to += size_max(first, real) - first;
        first = size_max(first, real);
        end = size_min(end, real_end);
    }
    if (first < end)
        copy_floats(to, from + (first - real), end - first);
}

/* With channels last, a row of a window is one stretch of memory. */
static void pack_inputs(const struct packed_block *to, const struct correlation *c) {
    const struct window w = c->window;
    const size_t line = w.size_w * w.channels, count = to->columns.count;
    const size_t first_line = to->columns.first / line, skipped = to->columns.first % line;
    struct place place = place_at(&w, 1, to->rows.first);
    for (size_t i = 0; i < to->rows.count; i++, place_advance(&place, &w, 1)) {
        const ptrdiff_t left = (ptrdiff_t)(place.left * w.stride_w - w.pad_left);
        const size_t before = left < 0 ? (size_t)-left : 0, column = (size_t)left + before;
        const size_t real = before * w.channels;
        const size_t real_end = real + (w.in_w - size_min(column, w.in_w)) * w.channels;
        float *patch = to->values + i * to->row;
        size_t row = place.top * w.stride_h - w.pad_top + first_line;
        for (size_t done = 0, first = skipped; done < count; row++, first = 0) {
            const size_t length = size_min(line - first, count - done);
            if (row < w.in_h && column < w.in_w)
                copy_line(patch + done,
                          c->in + ((place.image * w.in_h + row) * w.in_w + column) * w.channels,
                          first, first + length, real, real_end);
            else
                zero_floats(patch + done, length);
            done += length;
        }
    }
}

static void pack_weights(const struct packed_block *to, const struct correlation *c) {
    const size_t channels = c->window.channels;
    for (size_t done = 0, count; done < to->rows.count; done += count) {
        const size_t input = to->rows.first + done, channel = input % channels;
        count = size_min(channels - channel, to->rows.count - done);
        copy_tap(to->values + done * CONV_STRIP, c, input / channels,
                 (struct slice){channel, count}, to->columns);
    }
}

static void store_dweights(float *to, size_t tap, const struct packed_block *from) {
    (void)tap;
    copy_floats(to, from->values, from->rows.count * CONV_STRIP);
}

static void pack_gradients(const struct packed_block *to, const float *dout,
                           const struct correlation *c) {
    copy_block(to->values, to->row,
               (struct matrix_block){dout + to->rows.first * c->outputs + to->columns.first,
                                     to->rows.count, to->columns.count, c->outputs});
}

static void store_outputs(float *out, const struct packed_block *from,
                          const struct correlation *correlation) {
    const struct correlation c = *correlation;
    const struct packed_block block = *from;
    const vec least = vec_splat(c.relu ? 0 : -INFINITY);
    vec bias[CONV_STRIP / LANES] = {0};
    for (size_t j = 0; c.bias && j < block.columns.count; j += LANES)
        bias[j / LANES] = vec_load_upto(c.bias + block.columns.first + j, block.columns.count - j);
    struct place place = place_at(&c.window, 1, block.rows.first);
    for (size_t i = 0; i < block.rows.count; i++, place_advance(&place, &c.window, 1)) {
        float *pixel = out + place_offset(&c, place) + block.columns.first;
        UNROLLED
        for (size_t j = 0; j < CONV_STRIP; j += LANES)
            if (j < block.columns.count)
                vec_store_upto(
                    pixel + j,
                    vec_max(least, vec_load(block.values + i * block.row + j) + bias[j / LANES]),
                    block.columns.count - j);
    }
}

const struct conv_method direct_method = {
    1, pack_inputs, pack_weights, store_dweights, pack_gradients, store_outputs,
};
