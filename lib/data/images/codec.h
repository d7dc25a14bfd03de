/* The interface between image.c and the codec of each file type. A codec describes its image and
 * then hands over its rows from the top, so that most files are never in memory as a whole. */
#pragma once

#include <stdint.h>

#include "data/images/image.h"

#define CUT_SHORT "it is cut short"

/* A row's samples, of a byte each unless the picture has 16 bits. */
enum samples {
    SAMPLES_GREY,
    SAMPLES_GREY_ALPHA,
    SAMPLES_RGB,
    SAMPLES_RGB_ALPHA,
    SAMPLES_CMYK,
    SAMPLES_INVERTED_CMYK,
};

static inline size_t samples_channels(enum samples samples) {
    return samples <= SAMPLES_GREY_ALPHA ? 1 : 3;
}

static inline bool samples_have_alpha(enum samples samples) {
    return samples == SAMPLES_GREY_ALPHA || samples == SAMPLES_RGB_ALPHA;
}

/* The image as the file stores it, before its EXIF orientation is applied. */
struct picture {
    size_t height, width;
    enum samples samples;
    unsigned orientation; /* EXIF's, from 1 to 8 */
    size_t decoder_bytes;
    bool has_16_bits; /* in each sample, the high byte first */
};

struct decoding {
    const struct image_file *file;
    struct error *error;
    struct picture picture;
    bool only_header;
    const struct file_type *type;
};

/* A codec calls these in this order, and makes no more calls after one has failed. */

/* Checks `picture`. Unless `only_header` is set, the codec goes on. */
bool decoding_describe(struct decoding *decoding);
/* By how much the codec may shrink the image without harm to the result. */
size_t decoding_slack(const struct decoding *decoding);
/* Announces rows of the picture shrunk by `divisor`, with sizes rounded up. Returns a buffer for
 * one row. */
unsigned char *decoding_begin(struct decoding *decoding, size_t divisor);
/* Takes the next row, and may overwrite it. */
void decoding_take(struct decoding *decoding, unsigned char *row);

/* Returns false, with the error set, once a stop has been requested. */
bool decoding_check_stop(struct decoding *decoding);
/* Sets the error for a file that cannot be read, for the library's reason `why`. Returns false. */
bool decoding_blame(struct decoding *decoding, const char *why);
/* Reads the file's next bytes, unless it ends before them or a stop is wanted. */
bool decoding_read(struct decoding *decoding, void *out, size_t size);

static inline uint32_t little_endian(const unsigned char *bytes, size_t size) {
    uint32_t number = 0;
    while (size > 0)
        number = number << 8 | bytes[--size];
    return number;
}

bool codec_read_bmp(struct decoding *decoding);
bool codec_read_gif(struct decoding *decoding);
bool codec_read_jpeg(struct decoding *decoding);
bool codec_read_png(struct decoding *decoding);
bool codec_read_webp(struct decoding *decoding);

/* The orientation in EXIF data that starts with its TIFF header; 1 if it has no valid one. */
unsigned exif_orientation(const unsigned char *tiff, size_t size);
