/* Pillow and torchvision resize bytes across and then down, with weights in fixed point, and round
 * to bytes after each pass. They differ in the weights' bits, and in where an odd margin is
 * cropped. */
#include "data/images/resample.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

enum {
    PILLOW_BITS = 22,
    REACH_MAX = 2, /* of a filter, in pixels of the coarser image */
};

struct fixed_taps {
    size_t first, count;
    const int32_t *weights;
};

struct axis_taps {
    struct fixed_taps *taps;
    size_t count;
    int bits;
};

struct resampler {
    struct axis_taps down, across;
    size_t channels, rows_added;
    int32_t *line, *sums;
};

static size_t crop_start(size_t margin, enum resample_library library) {
    return library == RESAMPLE_PILLOW_EVEN ? (size_t)nearbyint((double)margin / 2) : margin / 2;
}

void resample_plan(struct resampled_axis *down, struct resampled_axis *across,
                   struct image_size size, const struct conversion *conversion) {
    const struct resampling *resampling = &conversion->resampling;
    const size_t shorter = size_min(size.height, size.width);
    size_t height = resampling->size[0], width = resampling->size[1];
    if (resampling->keeps_ratio) {
        height = height * size.height / shorter;
        width = width * size.width / shorter;
    }
    const struct image_size crop = conversion->size;
    *down = (struct resampled_axis){
        size.height, height, crop_start(height - crop.height, resampling->library), crop.height};
    *across = (struct resampled_axis){
        size.width, width, crop_start(width - crop.width, resampling->library), crop.width};
}

static double filter_at(double distance, bool cubic) {
    static const double a = -0.5;
    const double x = fabs(distance);
    if (!cubic)
        return fmax(1 - x, 0);
    return x < 1   ? ((a + 2) * x - (a + 3)) * x * x + 1
           : x < 2 ? (((x - 5) * x + 8) * x - 4) * a
                   : 0;
}

/* The source pixels of one pixel of the resized axis. */
struct filter_window {
    size_t first, count;
    double centre, sharpness, total;
    bool cubic;
};

static double raw_weight(const struct filter_window *window, size_t tap) {
    const double distance = (double)(window->first + tap) - window->centre + 0.5;
    return filter_at(distance * window->sharpness, window->cubic);
}

static struct filter_window window_at(struct resampled_axis axis, size_t index, bool cubic) {
    const double ratio = (double)axis.from / (double)axis.resized, widening = fmax(ratio, 1);
    const double centre = ((double)index + 0.5) * ratio, reach = (cubic ? 2 : 1) * widening;
    const size_t first = (size_t)fmax(centre - reach + 0.5, 0);
    struct filter_window window = {first,
                                   size_min((size_t)(centre + reach + 0.5), axis.from) - first,
                                   centre, 1 / widening, .cubic = cubic};
    for (size_t tap = 0; tap < window.count; tap++)
        window.total += raw_weight(&window, tap);
    return window;
}

/* torchvision takes as many as let the axis's largest weight fit in 16 bits. The weights of a very
 * long axis repeat, so its start stands for all of it. */
static int count_bits(struct resampled_axis axis, const struct resampling *resampling) {
    if (resampling->library != RESAMPLE_TORCHVISION)
        return PILLOW_BITS;
    double largest = 0;
    for (size_t i = 0; i < size_min(axis.resized, (size_t)4 * CONVERSION_SIDE_MAX); i++) {
        const struct filter_window window = window_at(axis, i, resampling->cubic);
        for (size_t tap = 0; tap < window.count; tap++)
            largest = fmax(largest, raw_weight(&window, tap) / window.total);
    }
    int bits = 0;
    while (bits < PILLOW_BITS && 0.5 + ldexp(largest, bits + 1) < 1 << 15)
        bits++;
    return bits;
}

/* Returns the end of the weights that it wrote. */
static int32_t *plan_axis(struct axis_taps *plan, int32_t *weights, struct resampled_axis axis,
                          const struct resampling *resampling) {
    plan->count = axis.count;
    plan->bits = count_bits(axis, resampling);
    for (size_t i = 0; i < axis.count; i++) {
        const struct filter_window window = window_at(axis, axis.first + i, resampling->cubic);
        plan->taps[i] = (struct fixed_taps){window.first, window.count, weights};
        for (size_t tap = 0; tap < window.count; tap++)
            *weights++ = (int32_t)round(ldexp(raw_weight(&window, tap) / window.total, plan->bits));
    }
    return weights;
}

size_t resampler_memory_bytes(struct image_size from, struct image_size to) {
    const size_t sides = to.height + to.width;
    const size_t weights = (size_t)2 * REACH_MAX * (from.height + from.width + sides) + 2 * sides;
    return sizeof(struct resampler) + sides * sizeof(struct fixed_taps) +
           (weights + sides * to.channels + image_bytes(to)) * sizeof(int32_t);
}

struct resampler *resampler_new(struct resampled_axis down, struct resampled_axis across,
                                size_t channels, const struct resampling *resampling) {
    struct resampler *resampler =
        calloc(1, resampler_memory_bytes((struct image_size){down.from, across.from, channels},
                                         (struct image_size){down.count, across.count, channels}));
    if (!resampler)
        return NULL;
    resampler->channels = channels;
    resampler->down.taps = (struct fixed_taps *)(resampler + 1);
    resampler->across.taps = resampler->down.taps + down.count;
    int32_t *next = (int32_t *)(resampler->across.taps + across.count);
    next = plan_axis(&resampler->down, next, down, resampling);
    resampler->line = plan_axis(&resampler->across, next, across, resampling);
    resampler->sums = resampler->line + across.count * channels;
    return resampler;
}

void resampler_free(struct resampler *resampler) {
    free(resampler);
}

static int32_t round_to_byte(int32_t sum, int bits) {
    const int32_t value = (sum + (1 << bits >> 1)) >> bits;
    return value < 0 ? 0 : value > WHITE ? WHITE : value;
}

static inline void resample_across(const struct resampler *resampler, const unsigned char *row,
                                   size_t channels) {
    for (size_t x = 0; x < resampler->across.count; x++) {
        const struct fixed_taps taps = resampler->across.taps[x];
        int32_t sums[3] = {0};
        for (size_t i = 0; i < taps.count; i++)
            for (size_t c = 0; c < channels; c++)
                sums[c] += taps.weights[i] * row[(taps.first + i) * channels + c];
        for (size_t c = 0; c < channels; c++)
            resampler->line[x * channels + c] = round_to_byte(sums[c], resampler->across.bits);
    }
}

void resampler_add_row(struct resampler *resampler, const unsigned char *row) {
    const size_t at = resampler->rows_added++,
                 length = resampler->across.count * resampler->channels;
    const struct fixed_taps *down = resampler->down.taps, *last = down + resampler->down.count - 1;
    if (at < down->first || at >= last->first + last->count)
        return;
    if (resampler->channels == 1)
        resample_across(resampler, row, 1);
    else
        resample_across(resampler, row, 3);
    for (size_t y = 0; y < resampler->down.count && down[y].first <= at; y++) {
        if (at >= down[y].first + down[y].count)
            continue;
        const int32_t weight = down[y].weights[at - down[y].first];
        for (size_t i = 0; i < length; i++)
            resampler->sums[y * length + i] += weight * resampler->line[i];
    }
}

unsigned char resampler_result(const struct resampler *resampler, size_t index) {
    return (unsigned char)round_to_byte(resampler->sums[index], resampler->down.bits);
}
