/* Windows over images: the two ends of a convolution, whose middle is a product, and pools. A
 * backward kernel gathers what reaches an input, so no two threads write one element. */
#include "module.cuh"

struct pixel_value {
    uint32_t image, row, column, channel;
};

__device__ static pixel_value locate(uint32_t index, uint32_t height, uint32_t width,
                                     uint32_t channels) {
    const uint32_t channel = take_axis(index, channels), column = take_axis(index, width);
    const uint32_t row = take_axis(index, height);
    return {index, row, column, channel};
}

__device__ static uint32_t input_index(const device_window &w, uint32_t image, uint32_t pixel,
                                       uint32_t channel) {
    return (image * w.in_h * w.in_w + pixel) * w.channels + channel;
}

/* The pixel that a tap of an output's window lies on, or UINT32_MAX in the padding. A row or a
 * column before the first wraps around to one beyond the last. */
__device__ static uint32_t pixel_at(const device_window &w, const pixel_value &output,
                                    uint32_t tap_row, uint32_t tap_column) {
    const uint32_t row = output.row * w.stride_h + tap_row - w.pad_top;
    const uint32_t column = output.column * w.stride_w + tap_column - w.pad_left;
    return row < w.in_h && column < w.in_w ? row * w.in_w + column : UINT32_MAX;
}

/* The sum of term(output pixel, tap) over the windows that cover an input. */
template <class Term>
__device__ static float sum_over_windows(const device_window &w, const pixel_value &input,
                                         Term term) {
    const uint32_t row = input.row + w.pad_top, column = input.column + w.pad_left;
    const uint32_t first_i = row < w.size_h ? 0 : (row - w.size_h) / w.stride_h + 1;
    const uint32_t first_j = column < w.size_w ? 0 : (column - w.size_w) / w.stride_w + 1;
    float sum = 0;
    for (uint32_t i = first_i; i < w.out_h && i * w.stride_h <= row; i++)
        for (uint32_t j = first_j; j < w.out_w && j * w.stride_w <= column; j++)
            sum += term((input.image * w.out_h + i) * w.out_w + j,
                        (row - i * w.stride_h) * w.size_w + column - j * w.stride_w);
    return sum;
}

static uint32_t count_inputs(const device_window &w) {
    return w.images * w.in_h * w.in_w * w.channels;
}

static uint32_t count_outputs(const device_window &w) {
    return w.images * w.out_h * w.out_w * w.channels;
}

/* A thread copies one channel of one row of a window, which shares the work of locating it. */
void cuda_unfold(device *device, device_array patches, device_array x, device_window w) {
    each(device, count_outputs(w) * w.size_h, [=] __device__(uint32_t index) {
        const uint32_t channel = take_axis(index, w.channels);
        const uint32_t first = index * w.size_w * w.channels + channel;
        const uint32_t tap_row = take_axis(index, w.size_h);
        const pixel_value output = locate(index, w.out_h, w.out_w, 1);
        for (uint32_t tap = 0; tap < w.size_w; tap++) {
            const uint32_t pixel = pixel_at(w, output, tap_row, tap);
            put(patches, first + tap * w.channels,
                pixel == UINT32_MAX ? 0 : get(x, input_index(w, output.image, pixel, channel)));
        }
    });
}

void cuda_fold(device *device, device_array dx, device_array dpatches, device_window w) {
    each(device, count_inputs(w), [=] __device__(uint32_t index) {
        const pixel_value input = locate(index, w.in_h, w.in_w, w.channels);
        put(dx, index, sum_over_windows(w, input, [&](uint32_t output, uint32_t tap) {
                const uint32_t row = output * w.size_h * w.size_w + tap;
                return get(dpatches, row * w.channels + input.channel);
            }));
    });
}

void cuda_pool(device *device, device_array y, uint32_t *winners, device_array x, device_window w) {
    each(device, count_outputs(w), [=] __device__(uint32_t index) {
        const pixel_value output = locate(index, w.out_h, w.out_w, w.channels);
        uint32_t winner = UINT32_MAX;
        float largest = 0, sum = 0;
        for (uint32_t i = 0; i < w.size_h; i++) {
            for (uint32_t j = 0; j < w.size_w; j++) {
                const uint32_t pixel = pixel_at(w, output, i, j);
                if (pixel == UINT32_MAX)
                    continue;
                const float value = get(x, input_index(w, output.image, pixel, output.channel));
                sum += value;
                if (winner == UINT32_MAX || beats(value, largest)) {
                    winner = pixel;
                    largest = value;
                }
            }
        }
        put(y, index, winners ? largest : sum / static_cast<float>(w.size_h * w.size_w));
        if (winners)
            winners[index] = winner;
    });
}

void cuda_pool_backward(device *device, device_array dx, device_array dy, const uint32_t *winners,
                        device_window w) {
    const float share = winners ? 1 : 1 / static_cast<float>(w.size_h * w.size_w);
    each(device, count_inputs(w), [=] __device__(uint32_t index) {
        const pixel_value input = locate(index, w.in_h, w.in_w, w.channels);
        const uint32_t pixel = input.row * w.in_w + input.column;
        put(dx, index, share * sum_over_windows(w, input, [&](uint32_t output, uint32_t) {
                           const uint32_t at = output * w.channels + input.channel;
                           return !winners || winners[at] == pixel ? get(dy, at) : 0;
                       }));
    });
}
