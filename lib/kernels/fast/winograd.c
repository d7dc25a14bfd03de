/* Winograd's F(2x2, 3x3). A 4x4 tile of the input and a 3x3 filter are each transformed into 16
 * points. Multiplying those point by point, and transforming back, gives 2x2 outputs. Summed over
 * the input channels, each point is a matrix product of [tiles, inputs] and [inputs, outputs].
 *
 * Each transform is one rule, applied down the columns and then along the rows. The rules only add
 * and halve, so they round about as well as a direct sum, and equal neighbours stay exactly equal.
 * The weights' gradient goes the same way backwards, through the rules' transposes. */
#include "kernels/fast/conv_parts.h"
#include "kernels/fast/stack.h"

/* A rule reads and writes values that are `step` apart in a 4x4 square. */
INLINE void input_rule(vec *v, size_t step) {
    vec a = v[0], b = v[step], c = v[2 * step], d = v[3 * step];
    v[0] = a - c;
    v[step] = b + c;
    v[2 * step] = c - b;
    v[3 * step] = b - d;
}

INLINE void weight_rule(vec *v, size_t step) {
    vec ends = v[0] + v[2 * step], middle = v[step];
    v[3 * step] = v[2 * step];
    v[step] = (ends + middle) * 0.5F;
    v[2 * step] = (ends - middle) * 0.5F;
}

INLINE void weight_rule_transposed(vec *v, size_t step) {
    vec mean = (v[step] + v[2 * step]) * 0.5F;
    v[0] += mean;
    v[step] = (v[step] - v[2 * step]) * 0.5F;
    v[2 * step] = mean + v[3 * step];
}

INLINE void output_rule(vec *v, size_t step) {
    v[0] += v[step] + v[2 * step];
    v[step] = v[step] - v[2 * step] - v[3 * step];
}

INLINE void output_rule_transposed(vec *v, size_t step) {
    vec a = v[0], b = v[step];
    v[step] = a + b;
    v[2 * step] = a - b;
    v[3 * step] = -b;
}

/* Turns the square's corner of `from` by `from` values into one of `to` by `to`. */
INLINE void transform(vec square[WINOGRAD_POINTS], void rule(vec *, size_t), size_t from,
                      size_t to) {
    UNROLLED
    for (size_t j = 0; j < from; j++)
        rule(square + j, 4);
    UNROLLED
    for (size_t i = 0; i < to; i++)
        rule(square + 4 * i, 1);
}

INLINE void load_square(vec square[WINOGRAD_POINTS], size_t size, const float *from, size_t row,
                        size_t pixel, size_t lanes) {
    UNROLLED
    for (size_t i = 0; i < size * size; i++)
        square[i / size * 4 + i % size] =
            vec_load_upto(from + i / size * row + i % size * pixel, lanes);
}

INLINE void store_points(float *to, size_t stride, const vec square[WINOGRAD_POINTS]) {
    UNROLLED
    for (size_t i = 0; i < WINOGRAD_POINTS; i++)
        vec_store(to + i * stride, square[i]);
}

static size_t padded(size_t floats) {
    return size_round_up(floats, CONV_PADDING);
}

/* Weights are [points, inputs, outputs] and tiles are [tiles, points, channels]. An extra cache
 * line in their first strides keeps them from all falling into the same sets of the cache. */
static size_t point_stride(const struct conv_call *call) {
    return call->layout.channels * call->layout.filters + CONV_PADDING;
}

static size_t tile_stride(size_t channels) {
    return WINOGRAD_POINTS * padded(channels) + CONV_PADDING;
}

void winograd_set_weights(const struct conv_call *call, const struct winograd *shape,
                          const float *weights, size_t tap_stride, size_t input_stride) {
    float *points = call->scratch + call->layout.points_at;
    const size_t stride = point_stride(call);
    const size_t outputs = shape->outputs;
    for (size_t i = 0; i < shape->inputs; i++) {
        for (size_t j = 0; j < outputs; j += LANES) {
            vec square[WINOGRAD_POINTS];
            load_square(square, 3, weights + i * input_stride + j, 3 * tap_stride, tap_stride,
                        outputs - j);
            transform(square, weight_rule, 3, 4);
            store_points(points + i * padded(outputs) + j, stride, square);
        }
    }
}

/* Consecutive tiles, row by row, and the first output of each. */
struct tile_batch {
    size_t first, count;
    size_t top[WINOGRAD_TILES], left[WINOGRAD_TILES];
};

/* Moves a batch, which starts zeroed, on to the next tiles. False after the last, or when the work
 * is abandoned. */
static bool batch_next(struct tile_batch *batch, const struct winograd *shape) {
    const size_t across = size_div_up(shape->width, 2);
    batch->first += batch->count;
    size_t remaining = size_div_up(shape->height, 2) * across - batch->first;
    if (remaining == 0 || abandon_is_due())
        return false;
    batch->count = size_div_up(remaining, size_div_up(remaining, WINOGRAD_TILES));
    size_t row = batch->first / across;
    size_t column = batch->first % across;
    for (size_t t = 0; t < batch->count; t++) {
        batch->top[t] = 2 * row;
        batch->left[t] = 2 * column;
        if (++column == across) {
            column = 0;
            row++;
        }
    }
    return true;
}

static void transform_inputs(float *tiles, const struct tile_batch *batch, struct winograd shape) {
    for (size_t t = 0; t < batch->count; t++, tiles += tile_stride(shape.inputs)) {
        const float *in = shape.in + batch->top[t] * shape.in_row + batch->left[t] * shape.in_pixel;
        for (size_t c = 0; c < shape.inputs; c += LANES) {
            vec square[WINOGRAD_POINTS];
            load_square(square, 4, in + c, shape.in_row, shape.in_pixel, LANES);
            transform(square, input_rule, 4, 4);
            store_points(tiles + c, padded(shape.inputs), square);
        }
    }
}

static void transform_outputs(float *out, const float *sums, const float *bias, bool relu,
                              const struct tile_batch *batch, struct winograd shape) {
    const size_t point = padded(shape.outputs);
    for (size_t t = 0; t < batch->count; t++, sums += tile_stride(shape.outputs)) {
        const size_t rows = shape.height - batch->top[t];
        const size_t columns = shape.width - batch->left[t];
        float *corner = out + batch->top[t] * shape.out_row + batch->left[t] * shape.out_pixel;
        for (size_t c = 0; c < shape.outputs; c += LANES) {
            const size_t lanes = shape.outputs - c;
            vec square[WINOGRAD_POINTS];
            load_square(square, 4, sums + c, 4 * point, point, LANES);
            transform(square, output_rule, 4, 2);
            const vec shift = bias ? vec_load_upto(bias + c, lanes) : vec_zero();
            UNROLLED
            for (size_t i = 0; i < 4; i++) {
                vec value = square[i / 2 * 4 + i % 2] + shift;
                if (i / 2 < rows && i % 2 < columns)
                    vec_store_upto(corner + i / 2 * shape.out_row + i % 2 * shape.out_pixel + c,
                                   relu ? vec_relu(value) : value, lanes);
            }
        }
    }
}

void winograd_convolve(float *out, const float *bias, bool relu, const struct conv_call *call,
                       const struct winograd *shape) {
    float *tiles = call->scratch + call->layout.tiles_at;
    float *sums = call->scratch + call->layout.sums_at;
    struct stack points = {
        .items = WINOGRAD_POINTS,
        .depth = shape->inputs,
        .columns = size_round_up(shape->outputs, LANES),
        .a = tiles,
        .b = call->scratch + call->layout.points_at,
        .c = sums,
        .a_item = padded(shape->inputs),
        .a_row = tile_stride(shape->inputs),
        .a_k = 1,
        .b_item = point_stride(call),
        .b_k = padded(shape->outputs),
        .c_item = padded(shape->outputs),
        .c_row = tile_stride(shape->outputs),
        .prefetches = call->conv->prefetches,
    };
    for (struct tile_batch batch = {0}; batch_next(&batch, shape);) {
        transform_inputs(tiles, &batch, *shape);
        points.rows = batch.count;
        stack_run(&points);
        transform_outputs(out, sums, bias, relu, &batch, *shape);
    }
}

static void transform_gradients(float *sums, const float *dout, const struct tile_batch *batch,
                                struct winograd shape) {
    for (size_t t = 0; t < batch->count; t++, sums += tile_stride(shape.outputs)) {
        const float *corner =
            dout + batch->top[t] * shape.out_row + batch->left[t] * shape.out_pixel;
        for (size_t c = 0; c < shape.outputs; c += LANES) {
            vec square[WINOGRAD_POINTS];
            load_square(square, 2, corner + c, shape.out_row, shape.out_pixel, LANES);
            transform(square, output_rule_transposed, 2, 4);
            store_points(sums + c, padded(shape.outputs), square);
        }
    }
}

void winograd_gather_dweights(const float *dout, bool first, const struct conv_call *call,
                              const struct winograd *shape) {
    float *tiles = call->scratch + call->layout.tiles_at;
    float *sums = call->scratch + call->layout.sums_at;
    struct stack points = {
        .items = WINOGRAD_POINTS,
        .rows = shape->inputs,
        .columns = size_round_up(shape->outputs, LANES),
        .a = tiles,
        .b = sums,
        .c = call->scratch + call->layout.dpoints_at,
        .a_item = padded(shape->inputs),
        .a_row = 1,
        .a_k = tile_stride(shape->inputs),
        .b_item = padded(shape->outputs),
        .b_k = tile_stride(shape->outputs),
        .c_item = point_stride(call),
        .c_row = padded(shape->outputs),
        .prefetches = call->conv->prefetches,
    };
    for (struct tile_batch batch = {0}; batch_next(&batch, shape);) {
        transform_inputs(tiles, &batch, *shape);
        transform_gradients(sums, dout, &batch, *shape);
        points.depth = batch.count;
        points.accumulate = !first || batch.first > 0;
        stack_run(&points);
    }
}

void winograd_add_dweights(float *dweights, const struct conv_call *call) {
    const float *dpoints = call->scratch + call->layout.dpoints_at;
    const size_t stride = point_stride(call);
    const size_t inputs = call->conv->window.channels;
    const size_t outputs = call->conv->filters;
    for (size_t i = 0; i < inputs; i++) {
        for (size_t j = 0; j < outputs; j += LANES) {
            vec square[WINOGRAD_POINTS];
            load_square(square, 4, dpoints + i * padded(outputs) + j, 4 * stride, stride, LANES);
            transform(square, weight_rule_transposed, 4, 3);
            UNROLLED
            for (size_t tap = 0; tap < 9; tap++) {
                float *to = dweights + (tap * inputs + i) * outputs + j;
                vec sum = vec_load_upto(to, outputs - j) + square[tap / 3 * 4 + tap % 3];
                vec_store_upto(to, sum, outputs - j);
            }
        }
    }
}
