/* The colours of a GIF or BMP file whose pixels are indices. */
#pragma once

#include "data/images/codec.h"

enum {
    PALETTE_MAX = 256
};

/* In a zeroed palette, all colours are black and opaque. */
struct palette {
    unsigned char colours[PALETTE_MAX][3];
    bool transparent[PALETTE_MAX];
};

/* The fewest samples that hold all its colours. */
enum samples palette_samples(const struct palette *palette);

/* Writes `pixels` colours into `row` as `samples`. */
void palette_look_up(unsigned char *row, const unsigned char *indices, size_t pixels,
                     const struct palette *palette, enum samples samples);
