/* Decodes an image file to a model's pixels. The same code serves training and predictions. Any
 * thread; nothing here prints or exits. */
#pragma once

#include <stdatomic.h>
#include <stdio.h>

#include "base/error.h"
#include "base/shape.h"
#include "data/images/conversion.h"

#define IMAGE_SCALE (1.0F / 255) /* from a pixel to a model's input */
#define IMAGE_TYPES "PNG, JPEG, WebP, GIF or BMP"

enum {
    IMAGE_PIXELS_MAX = 1 << 27, /* in a file */
    IMAGE_SIDE_MAX = 65500,
};

struct image_file {
    FILE *stream;            /* must be able to seek */
    const char *name;        /* for errors */
    const atomic_bool *stop; /* may be NULL */
};

struct image_header {
    struct image_size size; /* the right way up */
    size_t decoder_bytes;
    bool may_become_blank; /* it has alpha or 16 bits */
};

/* A fault in the file's contents is ERROR_BAD_DATA, here and below. */
bool image_read_header(struct image_header *header, const struct image_file *file,
                       struct error *error);

/* The most memory that decoding it takes, besides `pixels`. */
size_t image_work_bytes(const struct image_header *header, struct image_size size);

/* What a file held before it was converted. */
struct image_findings {
    bool has_transparency;
    unsigned low, high; /* its least and greatest 16-bit values; low > high if it has none */
};

/* pixels[height, width, channels] = the image, upright and converted. `findings` may be NULL. */
bool image_decode(unsigned char *pixels, struct image_findings *findings,
                  const struct conversion *conversion, const struct image_file *file,
                  struct error *error);

/* The level that a 16-bit value becomes. */
unsigned image_narrow(unsigned value, const struct conversion *conversion);
