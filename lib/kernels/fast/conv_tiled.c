/* The tiles of a large convolution, by either method. */
#include "kernels/fast/conv_tiled.h"

static struct packed_block inputs_ahead(const struct tiled_product *p, struct slice places,
                                        struct slice inputs) {
    const struct conv_tiling *t = &p->tiling;
    float *block = p->packed + inputs.first / t->depth * t->ahead_block;
    return (struct packed_block){block + places.first * t->a_place, t->a_point, t->a_place, places,
                                 inputs};
}

static struct packed_block weights_ahead(const struct tiled_product *p, struct slice inputs,
                                         struct slice outputs) {
    const struct conv_tiling *t = &p->tiling;
    float *strip = p->packed + inputs.first / t->depth * t->ahead_block +
                   outputs.first / CONV_STRIP * t->points * t->b_point;
    return (struct packed_block){strip + inputs.first % t->depth * CONV_STRIP, t->b_point,
                                 CONV_STRIP, inputs, outputs};
}

/* Packs a share of the operand's pieces, in the order in which they are read. */
static void pack_ahead(const struct tiled_product *p, size_t tile) {
    const bool weights = p->tiling.ahead == AHEAD_WEIGHTS;
    const struct slice rows = {0, weights ? p->inputs : p->places};
    const struct slice columns = {0, weights ? p->correlation.outputs : p->inputs};
    const size_t height = weights ? LANES : 1;
    const size_t width = weights ? CONV_STRIP : p->tiling.depth;
    const size_t across = size_div_up(columns.count, width);
    const struct slice own =
        slice_share(size_div_up(rows.count, height) * across, tile, p->tiling.tiles.packing);
    for (size_t i = own.first; i < own.first + own.count; i++) {
        const struct packed_block to =
            (weights ? weights_ahead : inputs_ahead)(p, piece_of(rows, i / across * height, height),
                                                     piece_of(columns, i % across * width, width));
        (weights ? p->method->pack_weights : p->method->pack_inputs)(&to, &p->correlation);
    }
}

void fast_conv_pack_tile(const struct tiled_conv *tiled, size_t tile) {
    struct tiled_product p = products_of(tiled);
    for (size_t i = 0; choose_product(&p, i); i++)
        pack_ahead(&p, tile);
}

/* Strip number `strip` of some that lie one after another. */
static struct packed_block strip_of(struct packed_block strips, size_t points, size_t strip) {
    strips.values += strip * points * strips.point;
    strips.columns = piece_of(strips.columns, strip * CONV_STRIP, CONV_STRIP);
    return strips;
}

static const float *get_a(const struct product_share *tile, struct slice depth) {
    const struct tiled_product *p = tile->product;
    if (p->tiling.ahead == AHEAD_INPUTS)
        return inputs_ahead(p, tile->rows, depth).values;
    const struct packed_block a = {tile->scratch, p->tiling.a_point, p->tiling.a_place,
                                   sums_places(tile) ? depth : tile->rows,
                                   sums_places(tile) ? tile->rows : depth};
    p->method->pack_inputs(&a, &p->correlation);
    return a.values;
}

static const float *get_b(const struct product_share *tile, struct slice depth,
                          struct slice columns) {
    const struct tiled_product *p = tile->product;
    if (p->tiling.ahead == AHEAD_WEIGHTS)
        return weights_ahead(p, depth, columns).values;
    const struct packed_block b = {tile->scratch + p->tiling.b_at, p->tiling.b_point, CONV_STRIP,
                                   depth, columns};
    for (size_t i = 0; i * CONV_STRIP < columns.count; i++) {
        const struct packed_block strip = strip_of(b, p->tiling.points, i);
        if (sums_places(tile))
            p->method->pack_gradients(&strip, p->tiled->dy, &p->correlation);
        else
            p->method->pack_weights(&strip, &p->correlation);
    }
    return b.values;
}

static void store_c(const struct product_share *tile, struct packed_block c) {
    const struct tiled_product *p = tile->product;
    for (size_t i = 0; i * CONV_STRIP < c.columns.count; i++) {
        const struct packed_block strip = strip_of(c, p->tiling.points, i);
        if (sums_places(tile))
            p->method->store_dweights(tile->result + strip.rows.first * CONV_STRIP +
                                          strip.columns.first / CONV_STRIP * p->tiling.part_strip,
                                      p->tiling.part_tap, &strip);
        else
            p->method->store_outputs(tile->result, &strip, &p->correlation);
    }
}

/* Adds one block of k to the sums, a panel at a time, and stores each panel that is complete. */
static void multiply_block(const struct product_share *tile, struct slice depth) {
    const struct conv_tiling *t = &tile->product->tiling;
    const bool first = depth.first == tile->depth.first;
    const bool last = depth.first + depth.count == tile->depth.first + tile->depth.count;
    struct line_list lines;
    struct stack stack = {
        .items = t->points,
        .rows = tile->rows.count,
        .depth = depth.count,
        .a = get_a(tile, depth),
        .c = tile->scratch + t->c_at,
        .a_item = t->a_point,
        .a_row = sums_places(tile) ? 1 : t->a_place,
        .a_k = sums_places(tile) ? t->a_place : 1,
        .b_item = t->b_point,
        .b_k = CONV_STRIP,
        .b_gap = t->points * t->b_point - CONV_STRIP,
        .c_item = t->c_point,
        .c_row = CONV_STRIP,
        .c_gap = t->points * t->c_point - CONV_STRIP,
        .accumulate = !first,
    };
    for (size_t done = 0; done < tile->columns.count; done += CONV_PANEL) {
        const struct slice columns = piece_of(tile->columns, done, CONV_PANEL);
        stack.b = get_b(tile, depth, columns);
        stack.columns = size_round_up(columns.count, LANES);
        list_conv_prefetches(&lines, tile, depth, done / CONV_PANEL);
        stack_run_fetching(&stack, &lines);
        if (last)
            store_c(tile,
                    (struct packed_block){stack.c, t->c_point, CONV_STRIP, tile->rows, columns});
        if (!first || !last) /* or else the next panel can take this one's place in the cache */
            stack.c += CONV_PANEL / CONV_STRIP * t->points * t->c_point;
    }
}

/* A stride larger than the window passes over some pixels, whose sums are then empty. */
static void store_zeros(const struct product_share *tile) {
    zero_floats(tile->scratch, CONV_STRIP);
    store_c(tile, (struct packed_block){tile->scratch, 0, 0, tile->rows, tile->columns});
}

static void run_tile(const struct product_share *tile) {
    const size_t block = tile->product->tiling.depth;
    if (tile->depth.count == 0)
        store_zeros(tile);
    for (size_t done = 0; done < tile->depth.count && !abandon_is_due(); done += block)
        multiply_block(tile, piece_of(tile->depth, done, block));
}

void fast_conv_tile(const struct tiled_conv *tiled, size_t index, float *scratch) {
    struct tiled_product p = products_of(tiled);
    const struct conv_tiling *t = &p.tiling;
    const size_t part = index / t->columns.count / t->rows.count;
    const struct slice rows = axis_block(t->rows, index / t->columns.count % t->rows.count);
    struct product_share tile = {&p, rows, axis_block(t->columns, index % t->columns.count),
                                 .result = tiled->result, .scratch = scratch};
    for (size_t i = 0; choose_product(&p, i); i++) {
        if (tiled->product == CONV_DWEIGHTS) {
            tile.depth = slice_share(p.places, part, t->parts);
            tile.result = tiled->workspace + part * t->part_floats;
        } else if (rows.first < p.places) {
            tile.rows = piece_of((struct slice){0, p.places}, rows.first, rows.count);
            tile.depth = (struct slice){0, p.inputs};
        } else {
            continue;
        }
        run_tile(&tile);
    }
}

/* Adds up the parts for one strip of some rows that belong to the same tap. */
static void sum_strip(float *to, size_t to_row, const float *from, size_t rows, size_t columns,
                      const struct conv_tiling *t) {
    for (size_t i = 0; i < rows; i++, to += to_row, from += CONV_STRIP) {
        for (size_t j = 0; j < columns; j += LANES) {
            vec sum = vec_load(from + j);
            for (size_t part = 1; part < t->parts; part++)
                sum += vec_load(from + part * t->part_floats + j);
            vec_store_upto(to + j, sum, columns - j);
        }
    }
}

struct slice fast_conv_sum_tile(const struct tiled_conv *tiled, size_t tile, float *scratch) {
    const struct conv_tiling t = conv_tiling_of(tiled);
    const struct slice rows = axis_block(t.pieces, tile);
    const size_t filters = tiled->conv.filters, inputs = t.rows.length;
    for (size_t done = 0, count; done < rows.count; done += count) {
        const size_t tap = (rows.first + done) / inputs, input = (rows.first + done) % inputs;
        const float *from = tiled->workspace + tap * t.part_tap + input * CONV_STRIP;
        count = size_min(rows.count - done, inputs - input);
        for (size_t j = 0; j < filters; j += CONV_STRIP, from += t.part_strip)
            sum_strip(scratch + done * filters + j, filters, from, count,
                      size_min(filters - j, CONV_STRIP), &t);
    }
    return (struct slice){rows.first * filters, rows.count * filters};
}
