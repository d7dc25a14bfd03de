/* Chooses the method and the tiles of a large convolution. The method and the blocks of k decide
 * the bits of y and dx, so neither depends on the number of images. Every size saturates. */
#include "kernels/conv_tiling.h"

enum {
    TILES_LEAST = 32,
    MANY_BLOCKS = 128,
    PACKING_TILES = 64,
    PIECE_FLOATS = 16384,
    /* Packing an operand again costs about this many times as much as reading it again. */
    PACKING_COST = 4,
};

/* The longest blocks, with which a tile's operands stay in or near the second-level cache. */
struct block_limits {
    size_t rows, columns, depth; /* the last must not depend on which operand is packed ahead */
};

static const struct block_limits direct_limits[] = {
    [AHEAD_NOTHING] = {192, 256, 128},
    [AHEAD_INPUTS] = {192, 64, 256},
    [AHEAD_WEIGHTS] = {128, 512, 256},
};

static const struct block_limits winograd_limits[] = {
    [AHEAD_NOTHING] = {WINOGRAD4_INPUTS_MAX, 128, 64},
    [AHEAD_INPUTS] = {128, 16, WINOGRAD4_INPUTS_MAX},
    [AHEAD_WEIGHTS] = {36, 256, WINOGRAD4_INPUTS_MAX},
};

static size_t squares(size_t height, size_t width) {
    return size_mul(size_div_up(height, WINOGRAD4_SIDE), size_div_up(width, WINOGRAD4_SIDE));
}

/* The transforms cost as much as the products for a few channels, and squares that reach past the
 * edge of a small image waste much of what the method saves. */
static bool suits_winograd4(const struct conv *conv) {
    const struct window *w = &conv->window;
    return w->size_h == 3 && w->size_w == 3 && w->stride_h == 1 && w->stride_w == 1 &&
           w->channels >= 16 && conv->filters >= 16 &&
           size_mul(w->out_h, w->out_w) / 6 >= squares(w->out_h, w->out_w);
}

/* The lengths of a product's axes, and how many such products have any inputs. */
struct extents {
    size_t places, inputs, outputs, products;
};

static struct extents extents_of(const struct tiled_conv *tiled, bool winograd) {
    const struct window *w = &tiled->conv.window;
    size_t height = w->out_h, width = w->out_w, taps = size_mul(w->size_h, w->size_w);
    struct extents extents = {0, w->channels, tiled->conv.filters, 1};
    if (tiled->product == CONV_DX) {
        height = size_div_up(w->in_h, w->stride_h);
        width = size_div_up(w->in_w, w->stride_w);
        taps = size_mul(size_div_up(w->size_h, w->stride_h), size_div_up(w->size_w, w->stride_w));
        extents = (struct extents){
            0, tiled->conv.filters, w->channels,
            size_mul(size_min(w->size_h, w->stride_h), size_min(w->size_w, w->stride_w))};
    }
    extents.places =
        size_mul(tiled->images, winograd ? squares(height, width) : size_mul(height, width));
    extents.inputs = size_mul(extents.inputs, winograd ? 1 : taps);
    return extents;
}

/* Blocks of at most `most`, a multiple of `unit`. Where they are few, their number is a power of
 * two if it can be, which the usual numbers of threads divide. */
static struct tiled_axis axis_of(size_t length, size_t most, size_t unit) {
    const size_t least = size_div_up(length, most);
    size_t count = least > MANY_BLOCKS ? least : 1;
    while (count < least)
        count *= 2;
    return (struct tiled_axis){length, unit, size_min(count, size_div_up(length, unit))};
}

static size_t longest_block(struct tiled_axis axis) {
    return size_mul(size_div_up(size_div_up(axis.length, axis.unit), axis.count), axis.unit);
}

/* Halves blocks until there are `least` tiles. Each block of rows needs all of b, and each block of
 * columns all of a, so it halves the one that adds less work. */
static void refine(struct conv_tiling *t, size_t least) {
    const size_t a_cost = t->ahead == AHEAD_INPUTS ? 1 : PACKING_COST;
    const size_t b_cost = t->ahead == AHEAD_WEIGHTS ? 1 : PACKING_COST;
    while (size_mul(t->rows.count, t->columns.count) < least) {
        const size_t rows = longest_block(t->rows), columns = longest_block(t->columns);
        const bool by_rows =
            columns == t->columns.unit || (rows > t->rows.unit && rows * a_cost > columns * b_cost);
        struct tiled_axis *axis = by_rows ? &t->rows : &t->columns;
        if (longest_block(*axis) == axis->unit)
            return;
        axis->count = size_min(2 * axis->count, size_div_up(axis->length, axis->unit));
    }
}

/* Blocks of k are all as long as the first, except the last. */
static void cut_depth(struct conv_tiling *t, size_t length, size_t most, size_t unit) {
    t->depth = size_round_up(size_div_up(length, size_div_up(length, most)), unit);
    t->depth_blocks = size_div_up(length, t->depth);
}

/* An odd number of cache lines, so that rows this far apart fall into all the sets of a cache. */
static size_t spread(size_t floats) {
    return size_mul(size_div_up(floats, CONV_STRIP) | 1, CONV_STRIP);
}

static size_t strips_floats(const struct conv_tiling *t, size_t columns, size_t point) {
    return size_mul(size_div_up(columns, CONV_STRIP), size_mul(t->points, point));
}

static const struct block_limits *limits_of(const struct conv_tiling *t, enum conv_ahead ahead) {
    return &(t->winograd ? winograd_limits : direct_limits)[ahead];
}

/* Leaves room for the longest blocks, since fewer images are not always cut into shorter ones. The
 * widest panel on any instruction set has four strips. */
static void lay_out_scratch(struct conv_tiling *t, enum conv_ahead ahead, struct extents e) {
    const struct block_limits *most = limits_of(t, ahead);
    const size_t columns = size_min(most->columns, e.outputs);
    const size_t panel = size_min(columns, (size_t)4 * CONV_STRIP);
    const size_t b_at = ahead == AHEAD_INPUTS ? 0 : t->points * spread(most->rows * most->depth);
    const size_t b_floats = strips_floats(t, panel, spread(most->depth * CONV_STRIP));
    const size_t c_at = b_at + (ahead == AHEAD_WEIGHTS ? 0 : b_floats);
    const size_t end = c_at + strips_floats(t, columns, spread(most->rows * CONV_STRIP));
    t->tiles.scratch_floats = size_max(t->tiles.scratch_floats, end);
    t->b_at = b_at;
    t->c_at = c_at;
}

/* For y and dx. */
static void cut_pixels(struct conv_tiling *t, struct extents e) {
    cut_depth(t, e.inputs, limits_of(t, AHEAD_WEIGHTS)->depth, CONV_STRIP);
    t->a_place = t->depth;
    t->b_point = spread(t->depth * CONV_STRIP);
    const size_t all_places = spread(size_mul(e.places, t->a_place));
    const size_t inputs = size_mul(t->points, all_places);
    const size_t weights = strips_floats(t, e.outputs, t->b_point);
    t->ahead = inputs < weights ? AHEAD_INPUTS : AHEAD_WEIGHTS;
    t->ahead_block = size_min(inputs, weights);
    t->tiles.packing = PACKING_TILES;
    t->tiles.workspace_floats = size_mul(size_mul(e.products, t->depth_blocks), t->ahead_block);

    const struct block_limits *limits = limits_of(t, t->ahead);
    t->rows = axis_of(e.places, limits->rows, 1);
    t->columns = axis_of(e.outputs, limits->columns, CONV_STRIP);
    refine(t, TILES_LEAST);
    t->a_point =
        t->ahead == AHEAD_INPUTS ? all_places : spread(longest_block(t->rows) * t->a_place);
    lay_out_scratch(t, AHEAD_INPUTS, e); /* which fewer images may come to */
    lay_out_scratch(t, t->ahead, e);
}

/* A part costs a copy of the weights, so places are cut only while a tile would otherwise have
 * over twice as many of them as it has rows or columns. */
static size_t count_parts(struct extents e, size_t blocks) {
    const size_t weights = size_mul(e.inputs, e.outputs);
    size_t parts = 1;
    for (; size_mul(parts, blocks) < TILES_LEAST; parts *= 2) {
        const size_t side = e.places / parts / 2;
        if (size_mul(side, side) <= size_mul(weights, parts) / TILES_LEAST)
            break;
    }
    return parts;
}

static void lay_out_parts(struct conv_tiling *t, struct extents e) {
    const size_t taps = t->winograd ? WINOGRAD4_TAPS : 1, rows = size_mul(taps, e.inputs);
    t->part_tap = spread(size_mul(e.inputs, CONV_STRIP));
    t->part_strip = size_mul(taps, t->part_tap);
    t->part_floats = spread(size_mul(size_div_up(e.outputs, CONV_STRIP), t->part_strip));
    t->tiles.workspace_floats = size_mul(t->parts, t->part_floats);

    const size_t most = size_min(rows / TILES_LEAST, PIECE_FLOATS / e.outputs);
    t->pieces = axis_of(rows, size_max(most, 1), 1);
    t->tiles.summing = t->pieces.count;
    t->tiles.scratch_floats =
        size_max(t->tiles.scratch_floats, size_mul(longest_block(t->pieces), e.outputs));
}

static void cut_weights(struct conv_tiling *t, struct extents e) {
    const struct block_limits *limits = limits_of(t, AHEAD_NOTHING);
    t->rows = axis_of(e.inputs, limits->rows, CONV_STRIP);
    t->columns = axis_of(e.outputs, limits->columns, CONV_STRIP);
    t->parts = count_parts(e, size_mul(t->rows.count, t->columns.count));
    refine(t, TILES_LEAST / t->parts);
    cut_depth(t, size_div_up(e.places, t->parts), limits->depth, 1);
    t->a_place = longest_block(t->rows);
    t->a_point = spread(t->depth * t->a_place);
    t->b_point = spread(t->depth * CONV_STRIP);
    lay_out_scratch(t, AHEAD_NOTHING, e);
    lay_out_parts(t, e);
}

struct conv_tiling conv_tiling_of(const struct tiled_conv *tiled) {
    struct conv_tiling t = {.winograd = suits_winograd4(&tiled->conv), .parts = 1};
    t.points = t.winograd ? WINOGRAD4_POINTS : 1;
    (tiled->product == CONV_DWEIGHTS ? cut_weights : cut_pixels)(&t, extents_of(tiled, t.winograd));
    t.c_point = spread(longest_block(t.rows) * CONV_STRIP);
    t.tiles.multiplying = size_mul(size_mul(t.rows.count, t.columns.count), t.parts);
    return t;
}

struct conv_tiles conv_tiles_of(const struct tiled_conv *tiled) {
    return conv_tiling_of(tiled).tiles;
}
