/* What the files of the large convolution share; see conv_tiling.h. */
#pragma once

#include "kernels/fast/conv_method.h"
#include "kernels/fast/product.h"
#include "kernels/fast/stack.h"

enum {
    /* The columns that a tile packs, multiplies and stores at a time: whole strips. */
    CONV_PANEL = PRODUCT_PANEL > (int)CONV_STRIP ? (int)PRODUCT_PANEL : (int)CONV_STRIP
};

/* One of the products that a call works on. Only dx has more than one. */
struct tiled_product {
    const struct tiled_conv *tiled;
    struct conv_tiling tiling;
    const struct conv_method *method;

    /* Set by choose_product. */
    struct correlation correlation;
    size_t places, inputs;
    float *packed; /* its part of what is packed ahead */
};

struct tiled_product products_of(const struct tiled_conv *tiled) PER_SET(products_of);
/* Moves on to product number `index`. False after the last, or when the work is abandoned. */
bool choose_product(struct tiled_product *p, size_t index) PER_SET(choose_product);

/* A tile's share of one product. */
struct product_share {
    const struct tiled_product *product;
    struct slice rows, columns, depth;
    float *result, *scratch;
};

static inline bool sums_places(const struct product_share *tile) {
    return tile->product->tiled->product == CONV_DWEIGHTS;
}

/* Up to `most` of a slice, from its element number `skipped` on. */
static inline struct slice piece_of(struct slice whole, size_t skipped, size_t most) {
    return (struct slice){whole.first + skipped, size_min(most, whole.count - skipped)};
}

/* Lists what to prefetch while one panel of one block of k is multiplied. */
void list_conv_prefetches(struct line_list *lines, const struct product_share *tile,
                          struct slice depth, size_t panel) PER_SET(list_conv_prefetches);
