/* What the plain and the fast convolutions agree on, and how the fast ones use their memory.
 * Private to the kernels. */
#pragma once

#include "kernels/kernels.h"

enum {
    /* A winner byte is the position in the pool's window, row * pool_w + column, or this. */
    CONV_CUT_OFF = 255,
    /* Rows in scratch are padded to this many floats: whole vectors on any instruction set. */
    CONV_PADDING = 16,
    WINOGRAD_POINTS = 16, /* in a transformed tile */
    WINOGRAD_TILES = 32,  /* transformed at a time */
};

static inline size_t conv_y_height(const struct conv *conv) {
    return conv->pool_h ? conv->window.out_h / conv->pool_h : conv->window.out_h;
}

static inline size_t conv_y_width(const struct conv *conv) {
    return conv->pool_h ? conv->window.out_w / conv->pool_w : conv->window.out_w;
}

/* An image inside a border of zeros, so that no window needs to test for an edge. */
struct frame {
    size_t height, width; /* with the border */
    size_t top, left;
    size_t pixel, row; /* strides, in floats */
};

/* The methods for one convolution and the places of their buffers. It follows from the shape
 * alone. Here z is the convolution's result before ReLU and pooling. */
struct conv_layout {
    bool winograd; /* 3x3 windows, with 16 multiplications for every 36 */
    bool sparse;   /* the backward pass visits only the pool's winners */

    size_t channels, filters; /* padded */
    size_t patch_row;         /* size_w * channels, padded */
    size_t z_h, z_w;          /* without what the pool leaves out */
    size_t band;              /* rows of z that are made, then used while in cache */
    struct frame x, dz;

    /* Offsets into scratch. Those of different passes and methods overlap. */
    size_t x_at;
    size_t weights_at, band_at;                      /* forward */
    size_t dz_at;                                    /* dense backward */
    size_t dx_at, dweights_at, terms_at;             /* sparse backward */
    size_t points_at, dpoints_at, tiles_at, sums_at; /* Winograd's */
    size_t scratch_floats, packed_floats;
};

struct conv_layout conv_layout_of(const struct conv *conv);
