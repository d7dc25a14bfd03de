/* A separable, streaming resize. Each row is resized horizontally, and then added with its weights
 * to the rows of the result that it contributes to. */
#include "data/images/resize.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

/* The source pixels that contribute to one pixel of the result, and their weights. */
struct taps {
    size_t first, count;
    const float *weights;
};

struct resizer {
    struct image_size to;
    struct taps *across, *down;
    float *line, *result;
    size_t rows_added, first_open; /* the first row of the result that is not complete */
};

/* A pixel has at most 2 x max(ratio, 1) + 1 taps. */
static size_t count_weights(size_t from, size_t to) {
    return 2 * size_max(from, to) + 2 * to;
}

size_t resizer_memory_bytes(struct image_size from, struct image_size to) {
    size_t floats = count_weights(from.width, to.width) + count_weights(from.height, to.height) +
                    to.width * to.channels + image_bytes(to);
    return sizeof(struct resizer) + (to.width + to.height) * sizeof(struct taps) +
           floats * sizeof(float);
}

/* Returns the end of the weights that it wrote. */
static float *plan_axis(struct taps *taps, float *weights, size_t from, size_t divisor, size_t to) {
    const double ratio = (double)from / (double)divisor / (double)to, reach = fmax(ratio, 1);
    for (size_t i = 0; i < to; i++) {
        double centre = ((double)i + 0.5) * ratio, total = 0;
        size_t first = (size_t)fmax(centre - reach + 0.5, 0);
        size_t count = size_min((size_t)(centre + reach + 0.5), size_div_up(from, divisor)) - first;
        for (size_t j = 0; j < count; j++) {
            weights[j] = (float)fmax(1 - fabs((double)(first + j) + 0.5 - centre) / reach, 0);
            total += weights[j];
        }
        for (size_t j = 0; j < count; j++)
            weights[j] /= (float)total;
        taps[i] = (struct taps){first, count, weights};
        weights += count;
    }
    return weights;
}

struct resizer *resizer_new(struct image_size from, size_t divisor, struct image_size to) {
    struct resizer *resizer = calloc(1, resizer_memory_bytes(from, to));
    if (!resizer)
        return NULL;
    resizer->to = to;
    resizer->across = (struct taps *)(resizer + 1);
    resizer->down = resizer->across + to.width;
    float *next = (float *)(resizer->down + to.height);
    next = plan_axis(resizer->across, next, from.width, divisor, to.width);
    resizer->line = plan_axis(resizer->down, next, from.height, divisor, to.height);
    resizer->result = resizer->line + to.width * to.channels;
    return resizer;
}

void resizer_free(struct resizer *resizer) {
    free(resizer);
}

static inline void resize_across(const struct resizer *resizer, const unsigned char *row,
                                 size_t channels) {
    for (size_t x = 0; x < resizer->to.width; x++) {
        const struct taps taps = resizer->across[x];
        float sums[3] = {0};
        for (size_t i = 0; i < taps.count; i++)
            for (size_t c = 0; c < channels; c++)
                sums[c] += taps.weights[i] * (float)row[(taps.first + i) * channels + c];
        for (size_t c = 0; c < channels; c++)
            resizer->line[x * channels + c] = sums[c];
    }
}

void resizer_add_row(struct resizer *resizer, const unsigned char *row) {
    const size_t at = resizer->rows_added++, length = resizer->to.width * resizer->to.channels;
    if (resizer->to.channels == 1)
        resize_across(resizer, row, 1);
    else
        resize_across(resizer, row, 3);
    for (size_t y = resizer->first_open; y < resizer->to.height; y++) {
        const struct taps taps = resizer->down[y];
        if (at < taps.first)
            break;
        const float weight = taps.weights[at - taps.first];
        for (size_t i = 0; i < length; i++)
            resizer->result[y * length + i] += weight * resizer->line[i];
        resizer->first_open += at + 1 == taps.first + taps.count;
    }
}

const float *resizer_result(const struct resizer *resizer) {
    return resizer->result;
}
