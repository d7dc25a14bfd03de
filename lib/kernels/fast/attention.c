/* Attention, one tile of queries against one tile of keys at a time.
 *
 * Scores are in bits: a weight is 2^(score - peak). The forward pass keeps a running peak and total
 * for each query, and rescales its sum so far when the peak rises. The backward pass computes the
 * weights again from the two. Weights are never divided by their total: what they are multiplied
 * with is.
 *
 * The rows of a head lie far apart, often in the same few sets of the cache, so every operand is
 * packed. The forward pass holds a span of queries while the keys go by. The backward pass holds a
 * span of keys while the queries go by, so that pieces share only the queries' gradient. */
#include "kernels/fast/attention_parts.h"

enum {
    SPAN = ATTENTION_SPAN,
    /* A peak rises only for a score this many bits above it, so sums are seldom rescaled. */
    HEADROOM = 8,
};

struct head {
    const struct attention *shape;
    size_t depth, width;          /* the latter of y; a row of qkv has three times that */
    size_t column;                /* the head's first */
    size_t end_key;               /* the keys from here on are hidden */
    size_t by_depth;              /* the stride of a packed [positions, depth] */
    float scale;                  /* of the scores */
    size_t peaks_at, inverses_at; /* in `saved`; the inverses are of the totals */
};

static struct head head_at(const struct attention *shape, size_t index) {
    const size_t padded = attention_padded(shape->positions);
    return (struct head){
        .shape = shape,
        .depth = shape->depth,
        .width = shape->heads * shape->depth,
        .column = index * shape->depth,
        .end_key = end_of_keys(shape),
        .by_depth = size_round_up(shape->depth, LANES),
        .scale = 1 / sqrtf((float)shape->depth),
        .peaks_at = 2 * index * padded,
        .inverses_at = (2 * index + 1) * padded,
    };
}

static bool is_short(const struct attention *shape) {
    return shape->positions > 0 && shape->positions <= TILE && shape->depth % LANES == 0;
}

/* Where a position's query, key or value starts. */
static size_t part_at(const struct head *h, enum attention_part part, size_t position) {
    return (position * ATTENTION_PARTS + part) * h->width + h->column;
}

static size_t result_at(const struct head *h, size_t position) {
    return position * h->width + h->column;
}

static struct matrix_block part_of(const struct head *h, const float *qkv, enum attention_part part,
                                   struct slice positions) {
    return (struct matrix_block){qkv + part_at(h, part, positions.first), positions.count, h->depth,
                                 ATTENTION_PARTS * h->width};
}

static float *take(float **scratch, size_t count) {
    float *taken = *scratch;
    *scratch += count;
    return taken;
}

/* Packing */

INLINE void scale_row(float *to, const float *from, size_t count, float factor, bool add) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        const vec value = vec_load(from + i) * factor;
        vec_store(to + i, add ? vec_load(to + i) + value : value);
    }
    if (i < count) {
        const vec value = vec_load_head(from + i, count - i) * factor;
        vec_store_head(to + i, add ? vec_load_head(to + i, count - i) + value : value, count - i);
    }
}

/* Fills each row up to whole vectors with zeros. */
static void pack(float *to, const struct head *h, struct matrix_block from, float factor) {
    const size_t stride = h->by_depth;
    for (size_t i = 0; i < from.rows; i++, to += stride, from.values += from.stride) {
        size_t j = 0;
        for (; j + LANES <= from.columns; j += LANES)
            vec_store(to + j, vec_load(from.values + j) * factor);
        if (j < from.columns)
            vec_store(to + j, vec_load_head(from.values + j, from.columns - j) * factor);
    }
}

/* The keys carry the factor that turns a product into a score. */
static void pack_keys(float *keys, float *values, const struct head *h, const float *qkv,
                      struct slice range) {
    pack(keys, h, part_of(h, qkv, ATTENTION_KEY, range), h->scale * (float)M_LOG2E);
    pack(values, h, part_of(h, qkv, ATTENTION_VALUE, range), 1);
}

INLINE void unpack(float *to, size_t stride, const struct head *h, const float *from, size_t rows,
                   float factor, bool add) {
    const size_t depth = h->depth, by_depth = h->by_depth;
    for (size_t i = 0; i < rows; i++)
        scale_row(to + i * stride, from + i * by_depth, depth, factor, add);
}

static void zero_rows(float *to, size_t stride, const struct head *h, size_t rows) {
    for (size_t i = 0; i < rows; i++)
        zero_floats(to + i * stride, h->depth);
}

/* The products */

/* tile[keys, queries] = rows[keys, depth] columns[depth, queries] */
static void spread(float *tile, const struct head *h, struct score_tile t, const float *rows,
                   const float *columns) {
    stack_run(&(struct stack){
        .items = 1,
        .rows = t.keys.count,
        .columns = size_round_up(t.queries.count, LANES),
        .depth = h->depth,
        .a = rows,
        .a_row = h->by_depth,
        .a_k = 1,
        .b = columns,
        .b_k = TILE,
        .c = tile,
        .c_row = TILE,
    });
}

/* sums[queries, depth] = or += the transpose of tile[keys, queries], times rows[keys, depth] */
static void gather_by_query(float *sums, const struct head *h, struct score_tile t,
                            const float *tile, const float *rows, bool accumulate) {
    stack_run(&(struct stack){
        .items = 1,
        .rows = t.queries.count,
        .columns = size_round_up(h->depth, LANES),
        .depth = t.keys.count,
        .a = tile,
        .a_row = 1,
        .a_k = TILE,
        .b = rows,
        .b_k = h->by_depth,
        .c = sums,
        .c_row = h->by_depth,
        .accumulate = accumulate,
    });
}

/* sums[keys, depth] = or += tile[keys, queries] rows[queries, depth] */
static void gather_by_key(float *sums, const struct head *h, struct score_tile t, const float *tile,
                          const float *rows, bool accumulate) {
    stack_run(&(struct stack){
        .items = 1,
        .rows = t.keys.count,
        .columns = size_round_up(h->depth, LANES),
        .depth = t.queries.count,
        .a = tile,
        .a_row = TILE,
        .a_k = 1,
        .b = rows,
        .b_k = h->by_depth,
        .c = sums,
        .c_row = h->by_depth,
        .accumulate = accumulate,
    });
}

static void score(float *scores, const struct head *h, struct score_tile t, const float *keys,
                  const float *queries) {
    spread(scores, h, t, keys, queries);
    mask_scores(scores, TILE, h->shape, t);
}

/* The forward pass */

/* A span of queries, with their softmax and their weighted sums so far. */
struct held_queries {
    struct slice range;
    float *columns; /* a [depth, queries] for each tile */
    float *sums;
    float peaks[SPAN], totals[SPAN];
};

/* A tile of keys, as it goes by. */
struct passing_keys {
    struct slice range;
    float *keys, *values;
};

/* Turns scores into weights, and brings what was summed before them to the same scale. */
static void weigh(float *scores, struct held_queries *held, const struct head *h,
                  struct score_tile t) {
    for (size_t j = 0; j < t.queries.count; j += LANES) {
        const size_t at = t.queries.first - held->range.first + j;
        const vec old_peak = vec_load(held->peaks + at);
        const vec top = column_peak(scores + j, t.keys.count, TILE);
        const vec peak = vec_select(top > old_peak + (float)HEADROOM, top, old_peak);
        vec total = weigh_column(scores + j, t.keys.count, TILE, peak, 1);
        if (t.keys.first > 0) {
            const vec shrink = vec_exp2(old_peak - peak);
            total = vec_fma(vec_load(held->totals + at), shrink, total);
            for (size_t i = 0; i < size_min(t.queries.count - j, LANES); i++) {
                float *sums = held->sums + (at + i) * h->by_depth;
                if (shrink[i] != 1)
                    scale_row(sums, sums, h->depth, shrink[i], false);
            }
        }
        vec_store(held->peaks + at, peak);
        vec_store(held->totals + at, total);
    }
}

static void attend(struct held_queries *held, const struct passing_keys *passing,
                   const struct head *h, size_t offset, float *scores) {
    const struct score_tile t = {range_from(held->range.first + offset, TILE, end_of(held->range)),
                                 passing->range};
    const float *columns = held->columns + offset * h->depth;
    for (size_t j = 0; j < t.queries.count; j += band_size(h->shape, t)) {
        const struct score_tile band = band_at(h->shape, t, j);
        if (band.keys.count == 0)
            continue;
        score(scores + j, h, band, passing->keys, columns + j);
        weigh(scores + j, held, h, band);
        gather_by_query(held->sums + (offset + j) * h->by_depth, h, band, scores + j,
                        passing->values, t.keys.first > 0);
    }
}

static void hold_queries(struct held_queries *held, const struct head *h, const float *qkv) {
    const struct slice range = held->range;
    for (size_t i = 0; i < range.count; i += TILE)
        copy_transposed(
            held->columns + i * h->depth, TILE,
            part_of(h, qkv, ATTENTION_QUERY, range_from(range.first + i, TILE, end_of(range))));
    for (size_t i = 0; i < range.count; i += LANES)
        vec_store(held->peaks + i, vec_splat(-FLT_MAX));
}

static void release_queries(float *y, float *saved, struct held_queries *held,
                            const struct head *h) {
    const struct slice range = held->range;
    float *inverses = held->totals;
    for (size_t i = 0; i < range.count; i += LANES) {
        vec_store(inverses + i, inverse_of(vec_load(held->totals + i)));
        if (saved) {
            vec_store(saved + h->peaks_at + range.first + i, vec_load(held->peaks + i));
            vec_store(saved + h->inverses_at + range.first + i, vec_load(inverses + i));
        }
    }
    const size_t depth = h->depth, width = h->width, by_depth = h->by_depth;
    y += result_at(h, range.first);
    for (size_t i = 0; i < range.count; i++)
        scale_row(y + i * width, held->sums + i * by_depth, depth, inverses[i], false);
}

static void forward_span(float *y, float *saved, const float *qkv, const struct head *h,
                         struct slice queries, float *scratch) {
    struct held_queries held;
    held.range = queries;
    held.columns = take(&scratch, size_round_up(queries.count, TILE) * h->depth);
    held.sums = take(&scratch, attention_padded(queries.count) * h->by_depth);
    struct passing_keys passing;
    passing.keys = take(&scratch, TILE * h->by_depth);
    passing.values = take(&scratch, TILE * h->by_depth);

    hold_queries(&held, h, qkv);
    const size_t end_key = h->shape->causal ? size_min(h->end_key, end_of(queries)) : h->end_key;
    for (size_t key = 0; key < end_key; key += TILE) {
        if (abandon_is_due())
            return;
        passing.range = range_from(key, TILE, end_key);
        pack_keys(passing.keys, passing.values, h, qkv, passing.range);
        for (size_t offset = 0; offset < queries.count; offset += TILE)
            attend(&held, &passing, h, offset, scratch);
    }
    release_queries(y, saved, &held, h);
}

void fast_attention_forward(float *y, float *saved, const float *qkv, const struct attention *shape,
                            const struct attention_piece *piece, float *scratch) {
    if (is_short(shape)) {
        short_attention_forward(y, saved, qkv, shape, piece, scratch);
        return;
    }
    for (size_t index = piece->first_head; index < piece->end_head; index++) {
        const struct head h = head_at(shape, index);
        for (size_t first = piece->first; first < piece->end; first += SPAN)
            forward_span(y, saved, qkv, &h, range_from(first, SPAN, piece->end), scratch);
    }
}

/* The backward pass */

/* A span of keys, with their gradients so far. */
struct held_keys {
    struct slice range;
    float *keys, *values, *dkeys, *dvalues;
};

/* A tile of queries, as it goes by. Each one's dy is divided by its total. */
struct passing_queries {
    struct slice range;
    float *rows, *dy_rows, *drows; /* [queries, depth] */
    float *columns, *dy_columns;   /* [depth, queries] */
    float means[TILE];             /* of the gradients of each one's weights, which is y . dy */
};

static void take_dy(struct passing_queries *passing, const struct attention_gradients *g,
                    const struct head *h) {
    const struct slice range = passing->range;
    const size_t depth = h->depth, width = h->width, by_depth = h->by_depth;
    const float *inverses = g->saved + h->inverses_at + range.first;
    const float *dy = g->dy + result_at(h, range.first), *y = g->y + result_at(h, range.first);
    float *row = passing->dy_rows;
    vec_store(passing->means + (range.count - 1) / LANES * LANES, vec_zero());
    for (size_t i = 0; i < range.count; i++, dy += width, y += width, row += by_depth) {
        const float inverse = inverses[i];
        vec products = vec_zero();
        for (size_t k = 0; k < depth; k += LANES) {
            const vec share = vec_load_upto(dy + k, depth - k) * inverse;
            products = vec_fma(share, vec_load_upto(y + k, depth - k), products);
            vec_store(row + k, share);
        }
        passing->means[i] = vec_sum(products);
    }
}

static void pack_queries(struct passing_queries *passing, const struct attention_gradients *g,
                         const struct head *h) {
    struct matrix_block packed = {passing->rows, passing->range.count, h->depth, h->by_depth};
    pack(passing->rows, h, part_of(h, g->qkv, ATTENTION_QUERY, passing->range), 1);
    copy_transposed(passing->columns, TILE, packed);
    take_dy(passing, g, h);
    packed.values = passing->dy_rows;
    copy_transposed(passing->dy_columns, TILE, packed);
}

static void weigh_again(float *scores, struct score_tile t, const float *peaks) {
    for (size_t j = 0; j < t.queries.count; j += LANES)
        weigh_column(scores + j, t.keys.count, TILE, vec_load(peaks + j), 1);
}

/* Turns the weights' gradients into those of the scores, in natural units. */
static void through_softmax(float *slopes, struct score_tile t, const float *weights,
                            const float *means) {
    for (size_t j = 0; j < t.queries.count; j += LANES) {
        const vec mean = vec_load(means + j);
        for (size_t at = j; at < t.keys.count * TILE; at += TILE)
            vec_store(slopes + at, vec_load(weights + at) * (vec_load(slopes + at) - mean));
    }
}

static void attend_backward(const struct held_keys *held, const struct passing_queries *passing,
                            const struct head *h, size_t offset, const float *saved,
                            float *scratch) {
    const struct score_tile t = {passing->range,
                                 range_from(held->range.first + offset, TILE, end_of(held->range))};
    const size_t at = offset * h->by_depth;
    float *slopes = scratch, *weights = slopes + (size_t)TILE * TILE;
    for (size_t j = 0; j < t.queries.count; j += band_size(h->shape, t)) {
        const struct score_tile band = band_at(h->shape, t, j);
        score(weights + j, h, band, held->keys + at, passing->columns + j);
        weigh_again(weights + j, band, saved + h->peaks_at + band.queries.first);
        spread(slopes + j, h, band, held->values + at, passing->dy_columns + j);
        through_softmax(slopes + j, band, weights + j, passing->means + j);
        gather_by_query(passing->drows + j * h->by_depth, h, band, slopes + j, held->keys + at,
                        offset > 0);
    }
    /* The first queries that see these keys start their sums. */
    const bool accumulate = t.queries.first > (h->shape->causal ? t.keys.first : 0);
    for (size_t j = 0; j < t.keys.count; j += band_size(h->shape, t)) {
        const struct score_tile strip = strip_at(h->shape, t, j);
        const size_t corner = j * TILE + j, row = at + j * h->by_depth;
        gather_by_key(held->dkeys + row, h, strip, slopes + corner, passing->rows + j * h->by_depth,
                      accumulate);
        gather_by_key(held->dvalues + row, h, strip, weights + corner,
                      passing->dy_rows + j * h->by_depth, accumulate);
    }
}

/* Where a head's part of the queries' gradient goes. */
struct destination {
    float *values;
    size_t stride;
    bool add;
};

static void backward_span(const struct attention_gradients *g, struct destination dqueries,
                          const struct head *h, struct slice keys, float *scratch) {
    const size_t span = attention_padded(keys.count) * h->by_depth, tile = TILE * h->by_depth;
    const struct held_keys held = {keys, scratch, scratch + span, scratch + 2 * span,
                                   scratch + 3 * span};
    scratch += 4 * span;
    struct passing_queries passing;
    passing.rows = take(&scratch, tile);
    passing.dy_rows = take(&scratch, tile);
    passing.drows = take(&scratch, tile);
    passing.dy_columns = take(&scratch, tile);
    passing.columns = take(&scratch, tile);

    pack_keys(held.keys, held.values, h, g->qkv, keys);
    const bool causal = h->shape->causal;
    for (size_t query = causal ? keys.first : 0; query < h->shape->positions; query += TILE) {
        if (abandon_is_due())
            return;
        passing.range = range_from(query, TILE, h->shape->positions);
        pack_queries(&passing, g, h);
        const size_t seen = causal ? size_min(keys.count, query + 1 - keys.first) : keys.count;
        for (size_t offset = 0; offset < seen; offset += TILE)
            attend_backward(&held, &passing, h, offset, g->saved, scratch);
        /* The packed keys have the scale in them already, but in bits. */
        unpack(dqueries.values + query * dqueries.stride, dqueries.stride, h, passing.drows,
               passing.range.count, (float)M_LN2, dqueries.add);
    }
    const size_t stride = ATTENTION_PARTS * h->width;
    unpack(g->dqkv + part_at(h, ATTENTION_KEY, keys.first), stride, h, held.dkeys, keys.count,
           h->scale, false);
    unpack(g->dqkv + part_at(h, ATTENTION_VALUE, keys.first), stride, h, held.dvalues, keys.count,
           1, false);
}

static void backward_head(const struct attention_gradients *g, const struct head *h, size_t first,
                          size_t end, float *scratch) {
    const size_t stride = ATTENTION_PARTS * h->width;
    const size_t hidden = size_max(first, size_min(end, h->end_key));
    struct destination dqueries = {g->dqkv + part_at(h, ATTENTION_QUERY, 0), stride};
    if (g->dqueries)
        dqueries = (struct destination){g->dqueries + result_at(h, 0), h->width};
    /* So many queries see none of the piece's keys. */
    const size_t blind = hidden == first ? h->shape->positions : h->shape->causal ? first : 0;
    zero_rows(dqueries.values, dqueries.stride, h, blind);
    for (; first < hidden; first += SPAN, dqueries.add = true)
        backward_span(g, dqueries, h, range_from(first, SPAN, hidden), scratch);
    for (size_t key = hidden; key < end; key++) {
        zero_floats(g->dqkv + part_at(h, ATTENTION_KEY, key), h->depth);
        zero_floats(g->dqkv + part_at(h, ATTENTION_VALUE, key), h->depth);
    }
}

void fast_attention_backward(const struct attention_gradients *gradients,
                             const struct attention *shape, const struct attention_piece *piece,
                             float *scratch) {
    if (is_short(shape)) {
        short_attention_backward(gradients, shape, piece, scratch);
        return;
    }
    for (size_t index = piece->first_head; index < piece->end_head; index++) {
        const struct head h = head_at(shape, index);
        backward_head(gradients, &h, piece->first, piece->end, scratch);
    }
}
