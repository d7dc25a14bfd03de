/* A PNG or JPEG file as a model's pixels. The same code serves training and predictions. Any
 * thread; nothing here prints or exits. */
#pragma once

#include <stdatomic.h>
#include <stdio.h>

#include "base/error.h"
#include "base/shape.h"

#define IMAGE_SCALE (1.0F / 255) /* from a pixel to a model's input */

enum {
    IMAGE_PIXELS_MAX = 1 << 27, /* in a file */
    IMAGE_SIDE_MAX = 65500,
    IMAGE_SIGNATURE_BYTES = 8,
};

struct image_size {
    size_t height, width, channels; /* 1 for grey, 3 for red, green and blue */
};

static inline size_t image_bytes(struct image_size size) {
    return size.height * size.width * size.channels;
}

/* Whether a file that starts with these bytes claims to be a PNG or a JPEG. */
bool image_is_announced(const void *bytes, size_t size);

struct image_file {
    FILE *stream;            /* must be able to seek */
    const char *name;        /* for errors */
    const atomic_bool *stop; /* may be NULL */
};

struct image_header {
    struct image_size size; /* the right way up */
    size_t decoder_bytes;
};

/* A fault of the file is ERROR_BAD_DATA, here and below. */
bool image_read_header(struct image_header *header, const struct image_file *file,
                       struct error *error);

/* The most memory that decoding it takes, besides `pixels`. */
size_t image_work_bytes(const struct image_header *header, struct image_size size);

/* pixels[height, width, channels] = the image, upright, on white, and stretched to `size`. */
bool image_decode(unsigned char *pixels, struct image_size size, const struct image_file *file,
                  struct error *error);
