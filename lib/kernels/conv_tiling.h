/* How a large convolution's products are cut into tiles. Private to the kernels.
 *
 * Each is a stack of matrix products, one for each point:
 *
 *   c[point, row, column] = sum over k of a[point, row, k] * b[point, k, column]
 *
 * The direct method has one point. Its places are the pixels of the result, and its inputs are the
 * values under a window. Winograd's has 36 points. Its places are squares of 4x4 pixels, and its
 * inputs are channels.
 *
 *                   rows      k         columns
 *   CONV_Y          places    inputs    filters
 *   CONV_DX         places    inputs    channels
 *   CONV_DWEIGHTS   inputs    places    filters
 *
 * A tile takes a block of rows and a block of columns, and packs its operands a block of k at a
 * time. For y and dx, the smaller operand is instead packed once, ahead of all the tiles. */
#pragma once

#include "base/memory.h"
#include "kernels/kernels.h"

enum {
    /* Columns are packed in strips of one cache line: whole vectors on any instruction set. */
    CONV_STRIP = 16,
    WINOGRAD4_SIDE = 4,
    WINOGRAD4_POINTS = 36,
    WINOGRAD4_TAPS = 9,
    WINOGRAD4_INPUTS_MAX = 64, /* in a block */
};

static inline struct slice slice_share(size_t length, size_t index, size_t shares) {
    return slice_of((struct slice){0, length}, index, shares);
}

/* An axis in `count` blocks, which share its units as evenly as they can. */
struct tiled_axis {
    size_t length, unit, count;
};

static inline struct slice axis_block(struct tiled_axis axis, size_t index) {
    const struct slice units = slice_share(size_div_up(axis.length, axis.unit), index, axis.count);
    const size_t first = units.first * axis.unit;
    return (struct slice){first, size_min(units.count * axis.unit, axis.length - first)};
}

enum conv_ahead {
    AHEAD_NOTHING,
    AHEAD_INPUTS,
    AHEAD_WEIGHTS,
};

struct conv_tiling {
    bool winograd;
    size_t points;
    enum conv_ahead ahead;
    /* With a stride, dx is several products, and these are for the largest of them. */
    struct tiled_axis rows, columns;
    size_t depth, depth_blocks; /* the length of a block of k, and how many there are */

    /* The weights' gradient is the sum of some parts, each over a share of the places. They lie in
     * the workspace as [part, strip, tap, input, CONV_STRIP], where the direct method has one tap.
     * `pieces` cuts the rows of the weights for adding them up. */
    size_t parts;
    size_t part_floats, part_strip, part_tap;
    struct tiled_axis pieces;

    /* Strides in floats. Packed inputs are [point, place, input], and the rest is [strip, point,
     * k or row, CONV_STRIP]. Ahead of the tiles, there is one such array for each block of k. */
    size_t a_point, a_place, b_point, c_point;
    size_t ahead_block;
    size_t b_at, c_at; /* in scratch, which starts with `a` */
    struct conv_tiles tiles;
};

struct conv_tiling conv_tiling_of(const struct tiled_conv *tiled);
