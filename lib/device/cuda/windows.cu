/* Windows over images: convolutions, whose products are elsewhere, and pools. A backward kernel
 * gathers what reaches an input, so no two threads write one element. */
#include "module.cuh"

constexpr uint32_t NO_PIXEL = UINT32_MAX;

/* The axes of an array of images. */
struct image_axes {
    divisor rows, columns, channels;

    image_axes(uint32_t height, uint32_t width, uint32_t depth)
        : rows(height), columns(width), channels(depth) {
    }
};

struct image_place {
    uint32_t image, row, column, channel;
};

__device__ static image_place locate(uint32_t index, const image_axes &axes) {
    const uint32_t channel = take_axis(index, axes.channels);
    const uint32_t column = take_axis(index, axes.columns), row = take_axis(index, axes.rows);
    return {index, row, column, channel};
}

__device__ static uint32_t input_index(const device_window &w, uint32_t image, uint32_t pixel,
                                       uint32_t channel) {
    return (image * w.in_h * w.in_w + pixel) * w.channels + channel;
}

/* The pixel that a tap of an output's window lies on, or NO_PIXEL in the padding. A row or a column
 * before the first wraps around to one beyond the last. */
__device__ static uint32_t pixel_at(const device_window &w, const image_place &output,
                                    uint32_t tap_row, uint32_t tap_column) {
    const uint32_t row = output.row * w.stride_h + tap_row - w.pad_top;
    const uint32_t column = output.column * w.stride_w + tap_column - w.pad_left;
    return row < w.in_h && column < w.in_w ? row * w.in_w + column : NO_PIXEL;
}

/* Calls visit(pixel, tap) for each tap of an output's window that is not in the padding. Windows
 * are too small to gain by unrolling. */
template <class Visit>
__device__ static void visit_window(const device_window &w, const image_place &output,
                                    Visit visit) {
#pragma unroll 1
    for (uint32_t i = 0; i < w.size_h; i++)
#pragma unroll 1
        for (uint32_t j = 0; j < w.size_w; j++)
            if (const uint32_t pixel = pixel_at(w, output, i, j); pixel != NO_PIXEL)
                visit(pixel, i * w.size_w + j);
}

/* Writes each input's sum of term(its place, output pixel, tap) over the windows that cover it. */
template <class Term>
void gather_windows(device *device, device_array dx, device_window w, Term term) {
    const image_axes axes(w.in_h, w.in_w, w.channels);
    const divisor down(w.stride_h), across(w.stride_w);
    each(device, w.images * w.in_h * w.in_w * w.channels, [=] __device__(uint32_t index) {
        const image_place input = locate(index, axes);
        const uint32_t row = input.row + w.pad_top, column = input.column + w.pad_left;
        const uint32_t first_i = row < w.size_h ? 0 : (row - w.size_h) / down + 1;
        const uint32_t first_j = column < w.size_w ? 0 : (column - w.size_w) / across + 1;
        float sum = 0;
        for (uint32_t i = first_i; i < w.out_h && i * w.stride_h <= row; i++)
            for (uint32_t j = first_j; j < w.out_w && j * w.stride_w <= column; j++)
                sum += term(input, (input.image * w.out_h + i) * w.out_w + j,
                            (row - i * w.stride_h) * w.size_w + column - j * w.stride_w);
        put(dx, index, sum);
    });
}

static uint32_t count_outputs(const device_window &w) {
    return w.images * w.out_h * w.out_w * w.channels;
}

/* A thread takes one channel of one row of a window, which shares the work of locating it. It calls
 * move(to, from), where `from` is NO_PIXEL in the padding. */
template <class Move> void unfold(device *device, device_window w, Move move) {
    const divisor channels(w.channels), taps(w.size_h), columns(w.out_w), rows(w.out_h);
    each(device, count_outputs(w) * w.size_h, [=] __device__(uint32_t index) {
        const uint32_t channel = take_axis(index, channels);
        const uint32_t first = index * w.size_w * w.channels + channel;
        const uint32_t tap_row = take_axis(index, taps), column = take_axis(index, columns);
        const image_place output = {index / rows, index % rows, column, channel};
        for (uint32_t tap = 0; tap < w.size_w; tap++) {
            const uint32_t pixel = pixel_at(w, output, tap_row, tap);
            move(first + tap * w.channels,
                 pixel == NO_PIXEL ? NO_PIXEL : input_index(w, output.image, pixel, channel));
        }
    });
}

/* Where it can, it treats each word of channels as one channel. */
void cuda_unfold(device *device, device_array patches, device_array x, device_window w) {
    const auto in_word =
        static_cast<uint32_t>(sizeof(wide_word) / device_element_bytes(x.bfloat16));
    if (x.bfloat16 != patches.bfloat16 || w.channels % in_word != 0) {
        unfold(device, w, [=] __device__(uint32_t to, uint32_t from) {
            put(patches, to, from == NO_PIXEL ? 0 : get(x, from));
        });
        return;
    }
    w.channels /= in_word;
    unfold(device, w, [=] __device__(uint32_t to, uint32_t from) {
        static_cast<wide_word *>(patches.data)[to] =
            from == NO_PIXEL ? wide_word{} : static_cast<const wide_word *>(x.data)[from];
    });
}

void cuda_fold(device *device, device_array dx, device_array dpatches, device_window w) {
    gather_windows(device, dx, w, [=] __device__(image_place input, uint32_t output, uint32_t tap) {
        return get(dpatches, (output * w.size_h * w.size_w + tap) * w.channels + input.channel);
    });
}

/* One output of a max pool, while its window is visited. */
struct pool_contest {
    uint32_t winner = NO_PIXEL;
    float largest = 0;
};

__device__ static void enter(pool_contest &contest, uint32_t pixel, float value) {
    if (contest.winner == NO_PIXEL || beats(value, contest.largest))
        contest = {pixel, value};
}

/* The bias and ReLU commute with the choice of a winner, so they come after it. */
__device__ static void put_winner(const device_array &y, const device_pool &pool, uint32_t index,
                                  uint32_t channel, const pool_contest &contest) {
    const float result = finish(pool.epilogue, channel, contest.largest);
    put(y, index, result);
    pool.winners[index] = pool.epilogue.relu && result == 0 ? NO_PIXEL : contest.winner;
}

void cuda_pool(device *device, device_array y, device_array x, device_pool pool) {
    const device_window w = pool.window;
    const image_axes axes(w.out_h, w.out_w, w.channels);
    each(device, count_outputs(w), [=] __device__(uint32_t index) {
        const image_place output = locate(index, axes);
        pool_contest contest;
        float sum = 0;
        visit_window(w, output, [&](uint32_t pixel, uint32_t) {
            const float value = get(x, input_index(w, output.image, pixel, output.channel));
            sum += value;
            enter(contest, pixel, value);
        });
        if (pool.winners)
            put_winner(y, pool, index, output.channel, contest);
        else
            put(y, index, sum / static_cast<float>(w.size_h * w.size_w));
    });
}

void cuda_pool_backward(device *device, device_array dx, device_array dy, device_pool pool) {
    const device_window w = pool.window;
    const uint32_t *winners = pool.winners;
    const float share = winners ? 1 : 1 / static_cast<float>(w.size_h * w.size_w);
    gather_windows(device, dx, w, [=] __device__(image_place input, uint32_t output, uint32_t) {
        const uint32_t at = output * w.channels + input.channel;
        const float gradient = share * get(dy, at);
        return !winners || winners[at] == input.row * w.in_w + input.column ? gradient : 0;
    });
}

/* A thread takes a word of filters of one pooled pixel, which shares the work of finding its
 * inputs. */
void cuda_direct_conv(device *device, device_array y, device_direct_conv conv) {
    const device_window w = conv.window, pooled = conv.pool.window;
    const uint32_t words = pooled.channels / DEVICE_DIRECT_FILTERS;
    const image_axes axes(pooled.out_h, pooled.out_w, words);
    const divisor columns(w.out_w);
    each(device, count_outputs(pooled) / DEVICE_DIRECT_FILTERS, [=] __device__(uint32_t index) {
        const image_place output = locate(index, axes);
        const wide_word *kernel = reinterpret_cast<const wide_word *>(conv.kernel) + output.channel;
        pool_contest contests[DEVICE_DIRECT_FILTERS];
        visit_window(pooled, output, [&](uint32_t at, uint32_t) {
            float sums[DEVICE_DIRECT_FILTERS] = {};
            visit_window(w, {0, at / columns, at % columns, 0}, [&](uint32_t pixel, uint32_t tap) {
#pragma unroll 1
                for (uint32_t c = 0; c < w.channels; c++) {
                    const float value = get(conv.x, input_index(w, output.image, pixel, c));
                    const wide_word weights = kernel[(tap * w.channels + c) * words];
                    for (uint32_t i = 0; i < DEVICE_DIRECT_FILTERS; i++)
                        sums[i] += value * weights.floats[i];
                }
            });
            for (uint32_t i = 0; i < DEVICE_DIRECT_FILTERS; i++)
                enter(contests[i], at, sums[i]);
        });
        for (uint32_t i = 0; i < DEVICE_DIRECT_FILTERS; i++)
            put_winner(y, conv.pool, index * DEVICE_DIRECT_FILTERS + i,
                       output.channel * DEVICE_DIRECT_FILTERS + i, contests[i]);
    });
}

/* Only the winners have a gradient. The columns are the kernel's elements and then the bias's. */
void cuda_direct_conv_gradients(device *device, device_array dkernel, device_array dbias,
                                device_array dy, device_direct_conv conv) {
    const device_window w = conv.window, pooled = conv.pool.window;
    const device_array x = conv.x;
    const uint32_t *winners = conv.pool.winners;
    const uint32_t filters = pooled.channels, weights = w.size_h * w.size_w * w.channels * filters;
    const image_axes taps(w.size_w, w.channels, filters);
    const divisor pixels(pooled.out_h * pooled.out_w), columns(w.out_w);
    each_column_sum(
        device, w.images * pixels.size, weights + filters,
        [=] __device__(uint32_t row, uint32_t column) {
            const auto [tap_row, tap_column, channel, filter] = locate(column, taps);
            const uint32_t winner = winners[row * filters + filter], image = row / pixels;
            const float gradient = get(dy, row * filters + filter);
            if (winner == NO_PIXEL || column >= weights)
                return sum_pair{winner == NO_PIXEL ? 0 : gradient, 0};
            const image_place output = {image, winner / columns, winner % columns, filter};
            const uint32_t pixel = pixel_at(w, output, tap_row, tap_column);
            return sum_pair{
                pixel == NO_PIXEL ? 0 : gradient * get(x, input_index(w, image, pixel, channel)),
                0};
        },
        [=] __device__(uint32_t column, sum_pair sum) {
            if (column < weights)
                put_if_wanted(dkernel, column, static_cast<float>(sum.first));
            else
                put_if_wanted(dbias, column - weights, static_cast<float>(sum.first));
        });
}
