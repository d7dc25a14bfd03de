/* What a tile of a large convolution prefetches. Packing and storing wait for memory and do little
 * arithmetic, and the products are the other way round, so those fetch for them. A list need be
 * neither whole nor exact. */
#include "kernels/fast/conv_tiled.h"

/* The part of a slice that is below `end`. */
static struct slice clipped(struct slice whole, size_t end) {
    return (struct slice){whole.first, size_min(whole.count, end - size_min(whole.first, end))};
}

/* Where some values lie for each pixel of a correlation's result. */
struct pixel_grid {
    const float *array;
    size_t at, count;
    size_t image, row, pixel;
};

static void list_places(struct line_list *lines, const struct tiled_product *p, struct slice places,
                        struct pixel_grid grid) {
    const struct window *w = &p->correlation.window;
    const size_t side = p->method->side;
    struct place place = place_at(w, side, places.first);
    for (size_t left = places.count * side; left > 0; place_advance(&place, w, side)) {
        const size_t width = size_min(left, size_round_up(w->out_w - place.left, side));
        for (size_t i = place.top; i < size_min(place.top + side, w->out_h); i++) {
            size_t at = grid.at + place.image * grid.image + i * grid.row + place.left * grid.pixel;
            line_list_add(lines, (uintptr_t)grid.array + at * sizeof(float),
                          size_min(width, w->out_w - place.left), grid.count, grid.pixel);
        }
        place.left += width - side;
        left -= width;
    }
}

static void list_outputs(struct line_list *lines, const struct tiled_product *p, const float *out,
                         struct slice places, struct slice outputs) {
    const struct correlation *c = &p->correlation;
    list_places(lines, p, places,
                (struct pixel_grid){out, c->out_at + outputs.first, outputs.count, c->out_image,
                                    c->out_row, c->out_pixel});
}

/* Lists what one tap reads: the first of `inputs`, or with Winograd's method the last, which no
 * earlier place has read. */
static void list_inputs(struct line_list *lines, const struct tiled_product *p, struct slice places,
                        struct slice inputs) {
    const struct window *w = &p->correlation.window;
    const size_t channel = inputs.first % w->channels, row = w->in_w * w->channels;
    const size_t tap = p->tiling.winograd ? WINOGRAD4_TAPS - 1 : inputs.first / w->channels;
    const size_t at = (tap / w->size_w - w->pad_top) * row +
                      (tap % w->size_w - w->pad_left) * w->channels + channel;
    list_places(lines, p, places,
                (struct pixel_grid){p->correlation.in, at,
                                    size_min(inputs.count, w->channels - channel), w->in_h * row,
                                    w->stride_h * row, w->stride_w * w->channels});
}

static void list_weights(struct line_list *lines, const struct tiled_product *p,
                         struct slice inputs, struct slice outputs) {
    const struct correlation *c = &p->correlation;
    const size_t channels = c->window.channels, channel = inputs.first % channels;
    const size_t count = size_min(inputs.count, channels - channel);
    for (size_t tap = 0; tap < (p->tiling.winograd ? WINOGRAD4_TAPS : 1); tap++) {
        const struct matrix_block from =
            tap_weights(c, tap + inputs.first / channels, (struct slice){channel, count}, outputs);
        line_list_add(lines, (uintptr_t)from.values, from.rows, from.columns, from.stride);
    }
}

static struct slice panel_columns(const struct product_share *tile, size_t panel) {
    return piece_of(tile->columns, panel * CONV_PANEL, CONV_PANEL);
}

/* The next panel's gradients, and a share of the next block's inputs. */
static void list_for_dweights(struct line_list *lines, const struct product_share *tile,
                              struct slice places, size_t panel, size_t panels) {
    const struct tiled_product *p = tile->product;
    const struct slice next =
        clipped((struct slice){places.first + places.count, p->tiling.depth}, p->places);
    list_outputs(lines, p, p->tiled->dy, panel + 1 < panels ? places : next,
                 panel_columns(tile, (panel + 1) % panels));
    list_inputs(lines, p, slice_of(next, panel, panels), tile->rows);
}

/* Where the panel is about to be stored, and a share of what the next block packs. After a tile's
 * last block usually comes the first of the next rows. */
static void list_for_pixels(struct line_list *lines, const struct product_share *tile,
                            struct slice inputs, size_t panel, size_t panels) {
    const struct tiled_product *p = tile->product;
    const bool last = inputs.first + inputs.count == p->inputs;
    const struct slice next =
        clipped((struct slice){last ? 0 : inputs.first + inputs.count, p->tiling.depth}, p->inputs);
    struct slice places = tile->rows;
    if (last) {
        list_outputs(lines, p, tile->result, places, panel_columns(tile, panel));
        places = clipped((struct slice){places.first + places.count, places.count}, p->places);
    }
    if (p->tiling.ahead == AHEAD_WEIGHTS)
        list_inputs(lines, p, slice_of(places, panel, panels), next);
    else if (!last)
        list_weights(lines, p, next, panel_columns(tile, panel));
}

void list_conv_prefetches(struct line_list *lines, const struct product_share *tile,
                          struct slice depth, size_t panel) {
    lines->count = 0;
    (sums_places(tile) ? list_for_dweights : list_for_pixels)(
        lines, tile, depth, panel, size_div_up(tile->columns.count, CONV_PANEL));
}
