/* How a file becomes a model's pixels. It is stored with the model, in what the format `images` has
 * fitted, so that training, evaluation and predictions all convert alike. Any thread. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    CONVERSION_SIDE_MAX = 4096,
    WHITE = 255,
    WHITE_16_BITS = 65535,
};

struct image_size {
    size_t height, width, channels; /* 1 for grey, 3 for red, green and blue */
};

static inline size_t image_bytes(struct image_size size) {
    return size.height * size.width * size.channels;
}

/* Whose arithmetic a resampling follows. */
enum resample_library {
    RESAMPLE_NONE, /* the image is stretched to its size; see resize.h */
    RESAMPLE_TORCHVISION,
    RESAMPLE_PILLOW,
    RESAMPLE_PILLOW_EVEN, /* a crop starts at the even one of two nearest pixels, as in timm */
};

/* A pretrained model's way to its size: the image is resized, and its centre is cut out. */
struct resampling {
    enum resample_library library;
    bool cubic;       /* or else linear */
    size_t size[2];   /* the height and width that it is resized to, at least those of the crop */
    bool keeps_ratio; /* both are then the same, and hold for the shorter side */
};

struct conversion {
    struct image_size size;
    unsigned background; /* the grey level that transparent parts are laid on */
    unsigned low, high;  /* the 16-bit values that become 0 and 255; low < high */
    struct resampling resampling;
};

/* The default has a white background and uses the whole 16-bit range. */
struct conversion conversion_default(struct image_size size);

/* Takes over what `fitted` says, which may be NULL or come from a user's file. Returns false, and
 * changes nothing, unless that is a model of images with its `labels` or `target`. */
bool conversion_read(struct conversion *conversion, const json_t *fitted);

/* The same for a JSON object that need have no labels. */
bool conversion_read_settings(struct conversion *conversion, const json_t *object);

/* Returns the conversion and the labels, which may be NULL, as a new `fitted` object. */
json_t *conversion_write(const struct conversion *conversion, json_t *labels);
