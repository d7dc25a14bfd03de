/* The backward convolution behind a pool. Only a pool's winners have a gradient, and ReLU cuts off
 * about half of those, so this visits them one by one with vectors that run along a patch's row.
 *
 * The packed weights are [size_h, filters, patch_row]. A filter's gradient, gathered in the same
 * layout, is the sum of its winners' patches, each times its dy. A patch of dx gets the sum of the
 * filters that won there, each times its dy. */
#include "kernels/fast/conv_parts.h"

enum {
    MAX_VECTORS = 12, /* of a sum that is kept in registers */
    MASK_BITS = 64,
};

/* One winner of a filter. */
struct term {
    size_t offset; /* of its patch in the frame */
    float dy;
} __attribute__((may_alias));
_Static_assert(sizeof(struct term) <= 4 * sizeof(float), "conv_layout_of leaves four floats each");

void sparse_pack(float *packed, const float *weights, const struct conv_call *call) {
    const struct window *w = &call->conv->window;
    const size_t filters = call->conv->filters;
    const size_t row = w->size_w * w->channels;
    for (size_t i = 0; i < w->size_h; i++)
        copy_transposed(packed + i * filters * call->layout.patch_row, call->layout.patch_row,
                        (struct block){weights + i * row * filters, row, filters, filters});
}

INLINE void add_scaled(vec sums[MAX_VECTORS], const float *values, float scale, size_t vectors) {
    UNROLLED
    for (size_t v = 0; v < vectors; v++)
        sums[v] = vec_fma(vec_splat(scale), vec_load(values + v * LANES), sums[v]);
}

INLINE void clear_sums(vec sums[MAX_VECTORS], size_t vectors) {
    UNROLLED
    for (size_t v = 0; v < vectors; v++)
        sums[v] = vec_zero();
}

INLINE void add_sums(float *to, const vec sums[MAX_VECTORS], size_t vectors) {
    UNROLLED
    for (size_t v = 0; v < vectors; v++)
        vec_store(to + v * LANES, vec_load(to + v * LANES) + sums[v]);
}

INLINE void add_patches(float *dweights, const float *x, const struct term *terms, size_t count,
                        size_t vectors) {
    vec sums[MAX_VECTORS];
    clear_sums(sums, vectors);
    for (size_t i = 0; i < count; i++)
        add_scaled(sums, x + terms[i].offset, terms[i].dy, vectors);
    add_sums(dweights, sums, vectors);
}

/* Bit i is set if winners[i] == position, for up to MASK_BITS of them. */
INLINE uint64_t winners_at(const uint8_t *winners, size_t count, size_t position) {
    uint64_t mask = 0;
    size_t i = 0;
    for (; i + 16 <= count; i += 16)
        mask |= (uint64_t)bytes_equal(winners + i, (uint8_t)position) << i;
    for (; i < count; i++)
        mask |= (uint64_t)(winners[i] == position) << i;
    return mask;
}

/* One image, up to MASK_BITS filters, and one piece of a patch's row. */
struct dx_pass {
    float *dx;
    const float *packed, *dy;
    const uint8_t *winners;
    size_t filters;
};

INLINE void add_filters(struct dx_pass pass, const struct conv_call *call, size_t vectors) {
    const struct conv conv = *call->conv;
    const size_t patch_row = call->layout.patch_row;
    const size_t row = conv.window.stride_h * call->layout.x.row;
    const size_t pixel = conv.window.stride_w * call->layout.x.pixel;
    const size_t height = conv_y_height(&conv);
    const size_t width = conv_y_width(&conv);
    /* A position at a time, so that one patch seldom has to wait for the last one's stores. */
    for (size_t position = 0; position < conv.pool_h * conv.pool_w; position++) {
        float *dx = pass.dx + position / conv.pool_w * row + position % conv.pool_w * pixel;
        for (size_t i = 0, at = 0; i < height; i++) {
            for (size_t j = 0; j < width; j++, at += conv.filters) {
                uint64_t mask = winners_at(pass.winners + at, pass.filters, position);
                if (!mask)
                    continue;
                vec sums[MAX_VECTORS];
                clear_sums(sums, vectors);
                for (; mask; mask &= mask - 1) {
                    size_t f = (size_t)__builtin_ctzll(mask);
                    add_scaled(sums, pass.packed + f * patch_row, pass.dy[at + f], vectors);
                }
                add_sums(dx + i * conv.pool_h * row + j * conv.pool_w * pixel, sums, vectors);
            }
        }
    }
}

#define SIZES(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12)
#define DEFINE_SIZE(vectors)                                                                       \
    static void add_patches_##vectors(float *dweights, const float *x, const struct term *terms,   \
                                      size_t count) {                                              \
        add_patches(dweights, x, terms, count, vectors);                                           \
    }                                                                                              \
    static void add_filters_##vectors(struct dx_pass pass, const struct conv_call *call) {         \
        add_filters(pass, call, vectors);                                                          \
    }
#define LIST_SIZE(vectors) [vectors] = {add_patches_##vectors, add_filters_##vectors},

SIZES(DEFINE_SIZE)
static const struct {
    void (*add_patches)(float *dweights, const float *x, const struct term *terms, size_t count);
    void (*add_filters)(struct dx_pass pass, const struct conv_call *call);
} sized[MAX_VECTORS + 1] = {SIZES(LIST_SIZE)};

/* A patch's row is cut into equal pieces that fit the registers. */
struct pieces {
    size_t total, each; /* in vectors */
};

static struct pieces pieces_of(const struct window *w) {
    size_t total = size_div_up(w->size_w * w->channels, LANES);
    return (struct pieces){total, size_div_up(total, size_div_up(total, MAX_VECTORS))};
}

/* Lists the winners of the filter that `dy` and `winners` start at, and returns their number. */
static size_t list_terms(struct term *terms, const float *dy, const uint8_t *winners,
                         const size_t offsets[CONV_CUT_OFF + 1], const struct conv_call *call) {
    const struct conv conv = *call->conv;
    const size_t row = conv.pool_h * conv.window.stride_h * call->layout.x.row;
    const size_t pixel = conv.pool_w * conv.window.stride_w * call->layout.x.pixel;
    const size_t height = conv_y_height(&conv);
    const size_t width = conv_y_width(&conv);
    size_t count = 0;
    for (size_t i = 0, at = 0; i < height; i++) {
        for (size_t j = 0; j < width; j++, at += conv.filters) {
            /* Written even if cut off, and then written over: a branch here would be a coin toss.
             */
            uint8_t winner = winners[at];
            terms[count].offset = i * row + j * pixel + offsets[winner];
            terms[count].dy = dy[at];
            count += winner != CONV_CUT_OFF;
        }
    }
    return count;
}

static void gather_dweights(float *dweights, const float *x, const float *dy,
                            const uint8_t *winners, const struct conv_call *call) {
    const struct conv *conv = call->conv;
    const struct conv_layout *layout = &call->layout;
    const struct pieces pieces = pieces_of(&conv->window);
    size_t offsets[CONV_CUT_OFF + 1] = {0};
    for (size_t position = 0; position < conv->pool_h * conv->pool_w; position++)
        offsets[position] = position / conv->pool_w * conv->window.stride_h * layout->x.row +
                            position % conv->pool_w * conv->window.stride_w * layout->x.pixel;

    struct term *terms = (struct term *)(call->scratch + layout->terms_at);
    for (size_t f = 0; f < conv->filters; f++) {
        size_t count = list_terms(terms, dy + f, winners + f, offsets, call);
        for (size_t i = 0; count > 0 && i < conv->window.size_h; i++) {
            float *sums = dweights + (i * conv->filters + f) * layout->patch_row;
            for (size_t v = 0; v < pieces.total; v += pieces.each)
                sized[size_min(pieces.each, pieces.total - v)].add_patches(
                    sums + v * LANES, x + i * layout->x.row + v * LANES, terms, count);
        }
    }
}

static void find_dweights(const struct conv_gradients *g, size_t images,
                          const struct conv_call *call) {
    const struct conv *conv = call->conv;
    const size_t patch_row = call->layout.patch_row;
    float *gathered = call->scratch + call->layout.dweights_at;
    zero_floats(gathered, call->layout.packed_floats);
    for (size_t image = 0; image < images; image++) {
        size_t at = image * conv_y_floats(conv);
        gather_dweights(gathered, frame_image(call, g->x, image), g->dy + at, g->winners + at,
                        call);
    }
    const size_t row = conv->window.size_w * conv->window.channels;
    for (size_t i = 0; i < conv->window.size_h; i++)
        add_transposed(g->dweights + i * row * conv->filters, conv->filters,
                       (struct block){gathered + i * conv->filters * patch_row, conv->filters, row,
                                      patch_row});
}

static void find_dx(const struct conv_gradients *g, size_t image, const struct conv_call *call) {
    const struct conv *conv = call->conv;
    const struct window *w = &conv->window;
    const struct frame *frame = &call->layout.x;
    const struct pieces pieces = pieces_of(w);
    const size_t at = image * conv_y_floats(conv);
    float *framed = call->scratch + call->layout.dx_at;
    zero_floats(framed, frame->height * frame->row);

    /* Each pass reads few enough weights to find them in the nearest cache. */
    for (size_t i = 0; i < w->size_h; i++) {
        for (size_t f = 0; f < conv->filters; f += MASK_BITS) {
            const float *packed = g->packed + (i * conv->filters + f) * call->layout.patch_row;
            for (size_t v = 0; v < pieces.total; v += pieces.each) {
                struct dx_pass pass = {framed + i * frame->row + v * LANES, packed + v * LANES,
                                       g->dy + at + f, g->winners + at + f,
                                       size_min(MASK_BITS, conv->filters - f)};
                sized[size_min(pieces.each, pieces.total - v)].add_filters(pass, call);
            }
        }
    }

    const size_t row = w->in_w * w->channels;
    for (size_t i = 0; i < w->in_h; i++)
        copy_floats(g->dx + (image * w->in_h + i) * row,
                    framed + (frame->top + i) * frame->row + frame->left * frame->pixel, row);
}

void sparse_backward(const struct conv_gradients *g, size_t images, const struct conv_call *call) {
    if (g->dweights)
        find_dweights(g, images, call);
    for (size_t image = 0; g->dx && image < images; image++)
        find_dx(g, image, call);
}
