/* Chooses how a convolution is computed and lays out its memory. Shapes come from users, so every
 * size saturates. */
#include "base/memory.h"
#include "kernels/conv.h"

static size_t padded(size_t floats) {
    return size_round_up(floats, CONV_PADDING);
}

/* The slack lets a whole vector be read from a buffer's last float. */
static size_t reserve(size_t *used, size_t floats) {
    size_t at = *used;
    *used = size_add(at, size_add(padded(floats), CONV_PADDING));
    return at;
}

static size_t frame_floats(const struct frame *frame) {
    return size_mul(frame->height, frame->row);
}

static size_t taps(const struct window *w) {
    return size_mul(w->size_h, w->size_w);
}

/* Transforming the image costs as much as the products for a few channels, and transforming the
 * weights as much as those for a few tiles, so there must be enough of both. */
static bool suits_winograd(const struct conv *conv, const struct conv_layout *layout) {
    const struct window *w = &conv->window;
    return w->size_h == 3 && w->size_w == 3 && w->stride_h == 1 && w->stride_w == 1 &&
           w->channels >= 16 && conv->filters >= 16 && layout->z_h >= 6 && layout->z_w >= 6;
}

/* Visiting a winner has a fixed cost, which only a patch of several vectors repays. */
static bool suits_sparse(const struct conv *conv) {
    const struct window *w = &conv->window;
    return size_mul(conv->pool_h, conv->pool_w) >= 4 && size_mul(w->size_w, w->channels) >= 16;
}

static struct frame x_frame(const struct window *w, const struct conv_layout *layout) {
    /* Winograd's tiles are two outputs high and wide. */
    size_t rows = size_round_up(size_max(layout->z_h, 1), layout->winograd ? 2 : 1);
    size_t columns = size_round_up(size_max(layout->z_w, 1), layout->winograd ? 2 : 1);
    size_t reach_h = size_add(size_mul(rows - 1, w->stride_h), w->size_h);
    size_t reach_w = size_add(size_mul(columns - 1, w->stride_w), w->size_w);
    struct frame frame = {
        .height = size_max(reach_h, size_add(w->pad_top, w->in_h)),
        .width = size_max(reach_w, size_add(w->pad_left, w->in_w)),
        .top = w->pad_top,
        .left = w->pad_left,
        .pixel = w->channels,
    };
    frame.row = size_mul(frame.width, frame.pixel);
    return frame;
}

/* The border holds every output, real or not, whose window covers a pixel of x. */
static struct frame dz_frame(const struct window *w, const struct conv_layout *layout) {
    size_t rows = size_div_up(size_add(w->pad_top, w->in_h), w->stride_h);
    size_t columns = size_div_up(size_add(w->pad_left, w->in_w), w->stride_w);
    struct frame frame = {
        .top = (w->size_h - 1) / w->stride_h,
        .left = (w->size_w - 1) / w->stride_w,
        .pixel = layout->filters,
    };
    frame.height = size_add(frame.top + layout->winograd, size_max(rows, layout->z_h));
    frame.width = size_add(frame.left + layout->winograd, size_max(columns, layout->z_w));
    frame.row = size_mul(frame.width, frame.pixel);
    return frame;
}

/* A band holds whole pool windows and whole Winograd tiles. It has enough pixels to fill the
 * register tiles many times over, and otherwise few enough to stay in the nearest cache. */
static size_t band_rows(const struct conv *conv, const struct conv_layout *layout) {
    size_t step = size_max(conv->pool_h, 1);
    if (layout->winograd && step % 2)
        step *= 2;
    size_t pixels = size_max(96, 3072 / size_max(layout->filters, 1));
    return size_round_up(size_div_up(pixels, size_max(layout->z_w, 1)), step);
}

static void reserve_winograd(struct conv_layout *layout, size_t *used) {
    size_t point = size_add(size_mul(layout->channels, layout->filters), CONV_PADDING);
    size_t widest = size_max(layout->channels, layout->filters);
    size_t tile = size_add(size_mul(WINOGRAD_POINTS, widest), CONV_PADDING);
    layout->points_at = reserve(used, size_mul(WINOGRAD_POINTS, point));
    layout->dpoints_at = reserve(used, size_mul(WINOGRAD_POINTS, point));
    layout->tiles_at = reserve(used, size_mul(WINOGRAD_TILES, tile));
    layout->sums_at = reserve(used, size_mul(WINOGRAD_TILES, tile));
}

static void reserve_memory(struct conv_layout *layout, const struct conv *conv) {
    const struct window *w = &conv->window;
    size_t shared = 0;
    layout->x_at = reserve(&shared, frame_floats(&layout->x));
    size_t backward = shared;
    if (layout->winograd)
        reserve_winograd(layout, &shared);

    size_t forward = shared;
    size_t patch = size_mul(taps(w), w->channels);
    layout->weights_at = reserve(&forward, layout->winograd ? 0 : size_mul(patch, layout->filters));
    size_t band = size_mul(size_mul(layout->band, layout->z_w), layout->filters);
    layout->band_at = reserve(&forward, conv->pool_h ? band : 0);

    if (layout->sparse) {
        size_t pooled = size_mul(conv_y_height(conv), conv_y_width(conv));
        layout->packed_floats = size_mul(size_mul(w->size_h, layout->patch_row), conv->filters);
        layout->dx_at = reserve(&backward, frame_floats(&layout->x));
        layout->dweights_at = reserve(&backward, layout->packed_floats);
        layout->terms_at = reserve(&backward, size_mul(4, pooled));
    } else {
        backward = shared;
        layout->packed_floats = size_mul(taps(w), size_mul(layout->filters, layout->channels));
        layout->dz_at = reserve(&backward, frame_floats(&layout->dz));
    }
    layout->scratch_floats = size_max(forward, backward);
}

struct conv_layout conv_layout_of(const struct conv *conv) {
    const struct window *w = &conv->window;
    struct conv_layout layout = {
        .sparse = suits_sparse(conv),
        .channels = padded(w->channels),
        .filters = padded(conv->filters),
        .patch_row = padded(size_mul(w->size_w, w->channels)),
        .z_h = conv->pool_h ? conv_y_height(conv) * conv->pool_h : w->out_h,
        .z_w = conv->pool_h ? conv_y_width(conv) * conv->pool_w : w->out_w,
    };
    layout.winograd = suits_winograd(conv, &layout);
    layout.band = band_rows(conv, &layout);
    layout.x = x_frame(w, &layout);
    layout.dz = dz_frame(w, &layout);
    reserve_memory(&layout, conv);
    return layout;
}

size_t conv_scratch_floats(const struct conv *conv) {
    return conv_layout_of(conv).scratch_floats;
}

size_t conv_packed_floats(const struct conv *conv) {
    /* The plain table keeps the weights as they are, which is never more. */
    return conv_layout_of(conv).packed_floats;
}
