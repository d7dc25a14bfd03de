/* Resizing and cropping an image exactly as a pretrained model's own preprocessing does. Its rows
 * come one at a time. */
#pragma once

#include "data/images/conversion.h"

/* A range of one axis of the image, once that has been resized to `resized` pixels. */
struct resampled_axis {
    size_t from, resized;
    size_t first, count;
};

/* The axes of an upright image of that size, with the crop that `conversion` takes. */
void resample_plan(struct resampled_axis *down, struct resampled_axis *across,
                   struct image_size size, const struct conversion *conversion);

struct resampler;

/* The most memory that a resampler takes. */
size_t resampler_memory_bytes(struct image_size from, struct image_size to);

/* NULL without memory. */
struct resampler *resampler_new(struct resampled_axis down, struct resampled_axis across,
                                size_t channels, const struct resampling *resampling);
void resampler_free(struct resampler *resampler);

void resampler_add_row(struct resampler *resampler, const unsigned char *row);

/* Value number `index` of the result, once every row is added. */
unsigned char resampler_result(const struct resampler *resampler, size_t index);
