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
    MAX_SPOTS = 256,
};

/* One winner of a filter. */
struct patch_term {
    size_t patch; /* in the frame */
    float dy;
} __attribute__((may_alias));
_Static_assert(sizeof(struct patch_term) <= 4 * sizeof(float),
               "conv_layout_of leaves four floats each");

/* One patch, and which of up to MASK_BITS filters won there. */
struct spot {
    uint64_t mask;
    const float *dy;
    size_t patch; /* in the frame */
};

void sparse_pack(float *packed, const float *weights, const struct conv_call *call) {
    const struct window *w = &call->conv->window;
    const size_t filters = call->conv->filters;
    const size_t row = w->size_w * w->channels;
    for (size_t i = 0; i < w->size_h; i++)
        copy_transposed(packed + i * filters * call->layout.patch_row, call->layout.patch_row,
                        (struct matrix_block){weights + i * row * filters, row, filters, filters});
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

INLINE void add_patches(float *dweights, const float *x, const struct patch_term *terms,
                        size_t count, size_t vectors) {
    vec sums[MAX_VECTORS];
    clear_sums(sums, vectors);
    for (size_t i = 0; i < count; i++)
        add_scaled(sums, x + terms[i].patch, terms[i].dy, vectors);
    add_sums(dweights, sums, vectors);
}

INLINE void add_filters(float *dx, const float *packed, size_t patch_row, const struct spot *spots,
                        size_t count, size_t vectors) {
    for (const struct spot *spot = spots; spot < spots + count; spot++) {
        vec sums[MAX_VECTORS];
        clear_sums(sums, vectors);
        for (uint64_t mask = spot->mask; mask; mask &= mask - 1) {
            size_t f = (size_t)__builtin_ctzll(mask);
            add_scaled(sums, packed + f * patch_row, spot->dy[f], vectors);
        }
        add_sums(dx + spot->patch, sums, vectors);
    }
}

#define SIZES(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12)
#define DEFINE_SIZE(vectors)                                                                       \
    static void add_patches_##vectors(float *dweights, const float *x,                             \
                                      const struct patch_term *terms, size_t count) {              \
        add_patches(dweights, x, terms, count, vectors);                                           \
    }                                                                                              \
    static void add_filters_##vectors(float *dx, const float *packed, size_t patch_row,            \
                                      const struct spot *spots, size_t count) {                    \
        add_filters(dx, packed, patch_row, spots, count, vectors);                                 \
    }
#define LIST_SIZE(vectors) [vectors] = {add_patches_##vectors, add_filters_##vectors},

SIZES(DEFINE_SIZE)
static const struct {
    void (*add_patches)(float *, const float *, const struct patch_term *, size_t);
    void (*add_filters)(float *, const float *, size_t, const struct spot *, size_t);
} sized[MAX_VECTORS + 1] = {SIZES(LIST_SIZE)};

/* A patch's row is cut into equal pieces that fit the registers. */
struct pieces {
    size_t total, each; /* in vectors */
};

static struct pieces pieces_of(const struct window *w) {
    size_t total = size_div_up(w->size_w * w->channels, LANES);
    return (struct pieces){total, size_div_up(total, size_div_up(total, MAX_VECTORS))};
}

/* In the frame, the patch for position (i, j) of z. */
static size_t patch_at(const struct conv_call *call, size_t i, size_t j) {
    const struct window *w = &call->conv->window;
    return i * w->stride_h * call->layout.x.row + j * w->stride_w * call->layout.x.pixel;
}

/* Lists the winners of the filter that `dy` and `winners` start at, and returns their number. */
static size_t list_terms(struct patch_term *terms, const float *dy, const uint8_t *winners,
                         const size_t offsets[CONV_CUT_OFF + 1], const struct conv_call *call) {
    const struct conv *conv = call->conv;
    const size_t row = patch_at(call, conv->pool_h, 0);
    const size_t pixel = patch_at(call, 0, conv->pool_w);
    const size_t height = conv_y_height(conv);
    const size_t width = conv_y_width(conv);
    const size_t filters = conv->filters;
    size_t count = 0;
    for (size_t i = 0, at = 0; i < height; i++) {
        for (size_t j = 0; j < width; j++, at += filters) {
            /* A term is written even if ReLU cut it off, and then written over, since a branch here
             * would often be mispredicted. */
            uint8_t winner = winners[at];
            terms[count].patch = i * row + j * pixel + offsets[winner];
            terms[count].dy = dy[at];
            count += winner != CONV_CUT_OFF;
        }
    }
    return count;
}

static void gather_image(float *dweights, const float *x, const float *dy, const uint8_t *winners,
                         const struct conv_call *call) {
    const struct conv *conv = call->conv;
    const struct conv_layout *layout = &call->layout;
    const struct pieces pieces = pieces_of(&conv->window);
    size_t offsets[CONV_CUT_OFF + 1] = {0};
    for (size_t i = 0; i < conv->pool_h; i++)
        for (size_t j = 0; j < conv->pool_w; j++)
            offsets[i * conv->pool_w + j] = patch_at(call, i, j);

    struct patch_term *terms = (struct patch_term *)(call->scratch + layout->terms_at);
    for (size_t f = 0; f < conv->filters && !abandon_is_due(); f++) {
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
        gather_image(gathered, frame_image(call, g->x, image), g->dy + at, g->winners + at, call);
    }
    const size_t row = conv->window.size_w * conv->window.channels;
    for (size_t i = 0; i < conv->window.size_h; i++)
        add_transposed(g->dweights + i * row * conv->filters, conv->filters,
                       (struct matrix_block){gathered + i * conv->filters * patch_row,
                                             conv->filters, row, patch_row});
}

/* Bit i is set if winners[i] == position, for up to MASK_BITS of them. */
static uint64_t winners_at(const uint8_t *winners, size_t count, size_t position) {
    uint64_t mask = 0;
    size_t i = 0;
    for (; i + 16 <= count; i += 16)
        mask |= (uint64_t)bytes_equal(winners + i, (uint8_t)position) << i;
    for (; i < count; i++)
        mask |= (uint64_t)(winners[i] == position) << i;
    return mask;
}

/* Sorts by the number of winners, so that the processor can predict how often the loop over them
 * will run. */
static void sort_spots(struct spot *sorted, const struct spot *spots, size_t count) {
    uint16_t starts[MASK_BITS + 2] = {0};
    for (size_t i = 0; i < count; i++)
        starts[__builtin_popcountll(spots[i].mask) + 1]++;
    for (size_t i = 1; i < COUNT_OF(starts); i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++)
        sorted[starts[__builtin_popcountll(spots[i].mask)]++] = spots[i];
}

/* One pass over the spots for each piece of a patch, whose weights fit the nearest cache. */
static void scatter_spots(float *dx, const float *packed, const struct spot *spots, size_t count,
                          const struct conv_call *call) {
    const struct conv *conv = call->conv;
    const struct pieces pieces = pieces_of(&conv->window);
    const size_t patch_row = call->layout.patch_row;
    struct spot sorted[MAX_SPOTS];
    sort_spots(sorted, spots, count);
    for (size_t i = 0; i < conv->window.size_h && !abandon_is_due(); i++)
        for (size_t v = 0; v < pieces.total; v += pieces.each)
            sized[size_min(pieces.each, pieces.total - v)].add_filters(
                dx + i * call->layout.x.row + v * LANES,
                packed + i * conv->filters * patch_row + v * LANES, patch_row, sorted, count);
}

/* Adds to a framed dx what `filters` filters send back, at most MASK_BITS of them. */
static void scatter_filters(float *dx, const float *packed, const float *dy, const uint8_t *winners,
                            size_t filters, const struct conv_call *call) {
    const struct conv *conv = call->conv;
    const size_t width = conv_y_width(conv);
    struct spot spots[MAX_SPOTS];
    size_t count = 0;
    for (size_t i = 0; i < call->layout.z_h; i++) {
        const size_t first_position = i % conv->pool_h * conv->pool_w;
        size_t at = i / conv->pool_h * width * conv->filters;
        for (size_t j = 0; j < call->layout.z_w; j += conv->pool_w, at += conv->filters) {
            for (size_t k = 0; k < conv->pool_w; k++) {
                uint64_t mask = winners_at(winners + at, filters, first_position + k);
                spots[count] = (struct spot){mask, dy + at, patch_at(call, i, j + k)};
                count += mask != 0;
                if (count == MAX_SPOTS) {
                    scatter_spots(dx, packed, spots, count, call);
                    count = 0;
                }
            }
        }
    }
    scatter_spots(dx, packed, spots, count, call);
}

static void find_dx(const struct conv_gradients *g, size_t image, const struct conv_call *call) {
    const struct conv *conv = call->conv;
    const struct window *w = &conv->window;
    const struct frame *frame = &call->layout.x;
    const size_t at = image * conv_y_floats(conv);
    float *framed = call->scratch + call->layout.dx_at;
    zero_floats(framed, frame->height * frame->row);
    for (size_t f = 0; f < conv->filters; f += MASK_BITS)
        scatter_filters(framed, g->packed + f * call->layout.patch_row, g->dy + at + f,
                        g->winners + at + f, size_min(MASK_BITS, conv->filters - f), call);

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
