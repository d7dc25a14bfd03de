/* What the two ways of computing attention share.
 *
 * Scores are held as [keys, queries], so each lane follows one query and the softmax never adds
 * across lanes. Everything else has the depth along the lanes, so no result is transposed. */
#pragma once

#include <float.h>
#include <math.h>

#include "base/partition.h"
#include "kernels/fast/copy.h"
#include "kernels/fast/stack.h"

enum {
    TILE = ATTENTION_TILE,
    /* Half of a tile on a causal diagonal is not needed, so its queries go in bands. */
    BAND = ATTENTION_GRAIN,
};

struct score_tile {
    struct slice queries, keys;
};

INLINE struct slice range_from(size_t first, size_t most, size_t end) {
    return (struct slice){first, size_min(most, end - first)};
}

INLINE size_t end_of(struct slice range) {
    return range.first + range.count;
}

INLINE size_t band_size(const struct attention *shape, struct score_tile t) {
    return shape->causal && end_of(t.keys) > t.queries.first + BAND ? BAND : TILE;
}

/* The band that starts `offset` queries into a tile, with the keys that it may see, if any. */
INLINE struct score_tile band_at(const struct attention *shape, struct score_tile t,
                                 size_t offset) {
    t.queries = range_from(t.queries.first + offset, band_size(shape, t), end_of(t.queries));
    if (shape->causal)
        t.keys = range_from(t.keys.first, t.keys.count, size_max(t.keys.first, end_of(t.queries)));
    return t;
}

/* The keys that the band at `offset` is the first to see, with all the queries from there on. A
 * tile that is taken in bands must have its corner on the diagonal. */
INLINE struct score_tile strip_at(const struct attention *shape, struct score_tile t,
                                  size_t offset) {
    return (struct score_tile){
        {t.queries.first + offset, t.queries.count - offset},
        range_from(t.keys.first + offset, band_size(shape, t), end_of(t.keys))};
}

INLINE bool is_hidden(const struct attention *shape, size_t key) {
    return shape->ids && shape->ids[key] < 0;
}

/* Where the hidden keys at the end begin. The first key always stays, so that no sum is empty. */
INLINE size_t end_of_keys(const struct attention *shape) {
    size_t end = shape->positions;
    while (end > 1 && is_hidden(shape, end - 1))
        end--;
    return end;
}

/* Makes a score minus infinity where its query may not look. */
INLINE void mask_scores(float *scores, size_t stride, const struct attention *shape,
                        struct score_tile t) {
    for (size_t i = 0; shape->ids && i < t.keys.count; i++)
        for (size_t j = 0; is_hidden(shape, t.keys.first + i) && j < t.queries.count; j += LANES)
            vec_store(scores + i * stride + j, vec_splat(-INFINITY));
    if (!shape->causal)
        return;
    for (size_t key = size_max(t.keys.first, t.queries.first + 1); key < end_of(t.keys); key++) {
        float *row = scores + (key - t.keys.first) * stride;
        const size_t blind = key - t.queries.first;
        for (size_t j = 0; j < blind; j += LANES)
            vec_store(row + j, vec_select(ivec_lanes() < (int32_t)(blind - j), vec_splat(-INFINITY),
                                          vec_load(row + j)));
    }
}

/* It keeps two running maxima, since each comparison has to wait for the one before. The result is
 * above minus infinity, so it can be taken from a masked score. */
INLINE vec column_peak(const float *scores, size_t keys, size_t stride) {
    vec peak = vec_splat(-FLT_MAX), other = vec_load(scores + (keys - 1) * stride);
    for (size_t i = 0; i + 1 < keys; i += 2) {
        peak = vec_max(peak, vec_load(scores + i * stride));
        other = vec_max(other, vec_load(scores + (i + 1) * stride));
    }
    return vec_max(peak, other);
}

/* Turns a column of scores into 2^((score - peak) * to_bits), and returns their total. */
INLINE vec weigh_column(float *scores, size_t keys, size_t stride, vec peak, float to_bits) {
    vec total = vec_zero();
    for (size_t i = 0; i < keys; i++, scores += stride) {
        const vec weight = vec_exp2((vec_load(scores) - peak) * to_bits);
        vec_store(scores, weight);
        total += weight;
    }
    return total;
}

/* 0 for a query that sees no key. */
INLINE vec inverse_of(vec total) {
    return vec_select(total == 0, vec_zero(), 1 / total);
}

/* attention_short.c: a whole sequence that fits one tile, with a depth of whole vectors. */
attention_forward_kernel short_attention_forward PER_SET(short_attention_forward);
attention_backward_kernel short_attention_backward PER_SET(short_attention_backward);
