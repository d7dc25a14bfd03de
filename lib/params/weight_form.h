/* How PyTorch stores a weight, and the way from there to our layout.
 *
 * A kernel is [..., in, out] here and [out, in, ...] there. And an image is [pixels, channels] here
 * and [channels, pixels] there, so the weights that read a flattened one have their rows in another
 * order. A convolution's window is such an image too. */
#pragma once

#include "base/shape.h"

enum {
    FLATTENED_IMAGES_MAX = 16
};

/* The images that lie flattened in a vector. Its other values are in the same places in PyTorch. */
struct flattened_images {
    size_t count;
    struct flattened_image {
        size_t start, pixels, channels;
    } items[FLATTENED_IMAGES_MAX];
};

/* Zeroed, it is that of a weight which PyTorch stores as we do. */
struct weight_form {
    bool is_kernel;
    struct flattened_images images; /* among a kernel's rows, or the values of a vector */
};

bool weight_form_differs(const struct weight_form *form);

/* PyTorch's shape for a weight of ours. */
struct shape weight_form_shape(const struct weight_form *form, const struct shape *shape);

/* Overwrites `ours`, which has that shape, with the values of `theirs`. */
void weight_form_convert(float *ours, const float *theirs, const struct weight_form *form,
                         const struct shape *shape);
