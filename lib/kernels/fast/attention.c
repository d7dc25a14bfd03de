/* Attention, one tile of queries against one tile of keys at a time.
 *
 * Scores are held as [keys, queries], so each lane follows one query and the softmax never adds
 * across lanes. The forward pass keeps a running maximum, the peak, and a running total for each
 * query, and rescales its sum so far when the peak rises. The backward pass computes the weights
 * again from the two, unless the sequence is short enough to keep them. Weights are never divided
 * by their total: what they are multiplied with is. */
#include <float.h>
#include <math.h>

#include "kernels/fast/copy.h"
#include "kernels/fast/product.h"
#include "kernels/fast/stack.h"

enum {
    TILE = ATTENTION_TILE,
    /* Half of a tile on the diagonal is wasted, so a short causal sequence takes fewer queries at
     * once. */
    CAUSAL_QUERIES = 2 * LANES < 16 ? 16 : 2 * LANES,
    CAUSAL_SHORT = 4 * TILE,
};

/* Some queries of one head, and the keys that any of them may see. */
struct query_tile {
    const struct attention *shape;
    size_t width;         /* of y; a row of qkv has three times that */
    float scale, to_bits; /* of the scores, and from those to powers of two */
    size_t head, column;  /* the latter is the head's first */
    size_t first, queries;
    size_t lanes; /* `queries`, padded to whole vectors */
    size_t first_key, end_key;
};

static bool is_hidden(const struct attention *shape, size_t key) {
    return shape->ids && shape->ids[key] < 0;
}

static size_t queries_at_once(const struct attention *shape) {
    return shape->causal && shape->positions <= CAUSAL_SHORT ? CAUSAL_QUERIES : TILE;
}

static struct query_tile view_of(const struct attention *shape, size_t head, size_t first) {
    const size_t queries = size_min(shape->positions - first, queries_at_once(shape));
    struct query_tile block = {
        .shape = shape,
        .width = shape->heads * shape->depth,
        .scale = 1 / sqrtf((float)shape->depth),
        .to_bits = (float)M_LOG2E / sqrtf((float)shape->depth),
        .head = head,
        .column = head * shape->depth,
        .first = first,
        .queries = queries,
        .lanes = size_round_up(queries, LANES),
        .end_key = shape->causal ? first + queries : shape->positions,
    };
    while (block.first_key < block.end_key && is_hidden(shape, block.first_key))
        block.first_key++;
    while (block.first_key < block.end_key && is_hidden(shape, block.end_key - 1))
        block.end_key--;
    return block;
}

/* Where a position's query, key or value starts. */
static size_t part_at(const struct query_tile *block, enum attention_part part, size_t position) {
    return (position * ATTENTION_PARTS + part) * block->width + block->column;
}

static struct matrix_block queries_of(const struct query_tile *block, const float *qkv) {
    return (struct matrix_block){qkv + part_at(block, ATTENTION_QUERY, block->first),
                                 block->queries, block->shape->depth,
                                 ATTENTION_PARTS * block->width};
}

static struct matrix_block outputs_of(const struct query_tile *block, const float *y) {
    return (struct matrix_block){y + block->first * block->width + block->column, block->queries,
                                 block->shape->depth, block->width};
}

/* tile[keys, queries] = part[keys, depth] by_query[depth, queries], where `part` lies in qkv. */
static void spread(float *tile, const struct query_tile *block, const float *part, size_t keys,
                   const float *by_query) {
    stack_run(&(struct stack){
        .items = 1,
        .rows = keys,
        .columns = block->lanes,
        .depth = block->shape->depth,
        .a = part,
        .a_row = ATTENTION_PARTS * block->width,
        .a_k = 1,
        .b = by_query,
        .b_k = TILE,
        .c = tile,
        .c_row = TILE,
    });
}

/* by_query[depth, queries] += the transpose of part[keys, depth], times tile[keys, queries]. The
 * block's first keys overwrite it. */
static void gather_by_query(float *by_query, const struct query_tile *block, const float *part,
                            size_t key, size_t keys, const float *tile) {
    stack_run(&(struct stack){
        .items = 1,
        .rows = block->shape->depth,
        .columns = block->lanes,
        .depth = keys,
        .a = part,
        .a_row = 1,
        .a_k = ATTENTION_PARTS * block->width,
        .b = tile,
        .b_k = TILE,
        .c = by_query,
        .c_row = TILE,
        .accumulate = key > block->first_key,
    });
}

/* part[keys, depth] += tile[keys, queries] rows[queries, depth], whose rows are padded. */
static void gather_by_key(float *part, const struct query_tile *block, const float *tile,
                          size_t keys, const float *rows) {
    product_run(&(struct product){
        .lines = 1,
        .rows = keys,
        .columns = block->shape->depth,
        .runs = 1,
        .depth = block->queries,
        .a = tile,
        .a_row = TILE,
        .a_k = 1,
        .b = rows,
        .b_k = attention_padded_depth(block->shape),
        .c = part,
        .c_row = ATTENTION_PARTS * block->width,
        .accumulate = true,
    });
}

/* The unscaled scores of `keys` keys from `key` on: minus infinity where a query may not look. */
static void score(float *scores, const struct query_tile *block, const float *qkv, size_t key,
                  size_t keys, const float *queries) {
    spread(scores, block, qkv + part_at(block, ATTENTION_KEY, key), keys, queries);
    for (size_t end = key + keys; key < end; key++, scores += TILE) {
        size_t blind = block->shape->causal && key > block->first ? key - block->first : 0;
        if (is_hidden(block->shape, key))
            blind = block->lanes;
        for (size_t j = 0; j < blind; j += LANES)
            vec_store(scores + j, vec_select(ivec_lanes() < (int32_t)(blind - j),
                                             vec_splat(-INFINITY), vec_load(scores + j)));
    }
}

/* The softmax so far, by query. */
struct running {
    float peaks[TILE], totals[TILE];
};

/* It keeps two running maxima, since each comparison has to wait for the one before. */
INLINE vec column_peak(const float *scores, size_t keys, vec peak) {
    vec other = vec_load(scores + (keys - 1) * TILE);
    for (size_t i = 0; i + 1 < keys; i += 2) {
        peak = vec_max(peak, vec_load(scores + i * TILE));
        other = vec_max(other, vec_load(scores + (i + 1) * TILE));
    }
    return vec_max(peak, other);
}

/* Turns scores into weights. `gathered` is NULL while it is empty. */
static void weigh(float *scores, float *gathered, struct running *running,
                  const struct query_tile *block, size_t keys) {
    const float to_bits = block->to_bits;
    for (size_t j = 0; j < block->lanes; j += LANES) {
        const vec old_peak = vec_load(running->peaks + j),
                  peak = column_peak(scores + j, keys, old_peak);
        const vec shrink = vec_exp2((old_peak - peak) * to_bits);
        vec total = vec_load(running->totals + j) * shrink;
        for (size_t at = j; at < keys * TILE; at += TILE) {
            vec weight = vec_exp2((vec_load(scores + at) - peak) * to_bits);
            vec_store(scores + at, weight);
            total += weight;
        }
        for (size_t at = j; gathered && at < block->shape->depth * TILE; at += TILE)
            vec_store(gathered + at, vec_load(gathered + at) * shrink);
        vec_store(running->peaks + j, peak);
        vec_store(running->totals + j, total);
    }
}

/* What a head saves: its attention weights if they are kept, the peaks, and the inverses of the
 * totals. */
static size_t weights_at(const struct query_tile *block) {
    return block->head * attention_head_floats(block->shape) + block->first;
}

static size_t peaks_at(const struct query_tile *block) {
    return weights_at(block) + attention_kept_floats(block->shape);
}

static void attend(float *y, float *saved, const float *qkv, const struct query_tile *block,
                   float *scratch) {
    const size_t depth = block->shape->depth;
    float *queries = scratch + (size_t)TILE * TILE, *gathered = queries + depth * TILE;
    float *scores =
        saved && attention_kept_floats(block->shape) ? saved + weights_at(block) : scratch;
    struct running running;
    for (size_t j = 0; j < block->lanes; j += LANES) {
        vec_store(running.peaks + j, vec_splat(-FLT_MAX));
        vec_store(running.totals + j, vec_zero());
    }
    copy_transposed(queries, TILE, queries_of(block, qkv));
    if (block->first_key == block->end_key)
        zero_floats(gathered, depth * TILE);
    for (size_t key = block->first_key; key < block->end_key; key += TILE) {
        const size_t keys = size_min(block->end_key - key, TILE);
        score(scores, block, qkv, key, keys, queries);
        weigh(scores, key > block->first_key ? gathered : NULL, &running, block, keys);
        gather_by_query(gathered, block, qkv + part_at(block, ATTENTION_VALUE, key), key, keys,
                        scores);
    }
    for (size_t j = 0; j < block->lanes; j += LANES) {
        const vec total = vec_load(running.totals + j);
        const vec inverse = vec_select(total == 0, vec_zero(), 1 / total);
        for (size_t i = 0; i < depth; i++)
            vec_store(gathered + i * TILE + j, vec_load(gathered + i * TILE + j) * inverse);
        if (!saved)
            continue;
        float *peaks = saved + peaks_at(block) + j;
        vec_store_upto(peaks, vec_load(running.peaks + j), block->queries - j);
        vec_store_upto(peaks + block->shape->positions, inverse, block->queries - j);
    }
    add_transposed(y + block->first * block->width + block->column, block->width,
                   (struct matrix_block){gathered, depth, block->queries, TILE});
}

void fast_attention_forward(float *y, float *saved, const float *qkv, const struct attention *shape,
                            float *scratch) {
    zero_floats(y, shape->positions * shape->heads * shape->depth);
    for (size_t head = 0; head < shape->heads; head++) {
        for (size_t first = 0; first < shape->positions; first += queries_at_once(shape)) {
            if (abandon_is_due())
                return;
            const struct query_tile block = view_of(shape, head, first);
            attend(y, saved, qkv, &block, scratch);
        }
    }
}

static void weigh_again(float *scores, const float *saved, const struct query_tile *block,
                        size_t keys) {
    const float to_bits = block->to_bits;
    for (size_t j = 0; j < block->lanes; j += LANES) {
        const vec peak = vec_load_upto(saved + peaks_at(block) + j, block->queries - j);
        for (size_t at = j; at < keys * TILE; at += TILE)
            vec_store(scores + at, vec_exp2((vec_load(scores + at) - peak) * to_bits));
    }
}

/* Turns the weights' gradients into the scores'. `means` has their weighted mean for each query. */
static void through_softmax(float *slopes, const float *weights, const float *means,
                            const struct query_tile *block, size_t keys) {
    const float scale = block->scale;
    for (size_t j = 0; j < block->lanes; j += LANES) {
        const vec mean = vec_load(means + j);
        for (size_t at = j; at < keys * TILE; at += TILE)
            vec_store(slopes + at,
                      vec_load(weights + at) * ((vec_load(slopes + at) - mean) * scale));
    }
}

/* Copies each query's dy, divided by its total, and finds its mean, which equals y . dy. */
static void take_dy(float *dy_rows, float *means, const struct attention_gradients *g,
                    const struct query_tile *block) {
    const size_t depth = block->shape->depth, padded = attention_padded_depth(block->shape);
    const float *inverses = g->saved + peaks_at(block) + block->shape->positions;
    const float *dy = outputs_of(block, g->dy).values, *y = outputs_of(block, g->y).values;
    zero_floats(means + block->lanes - LANES, LANES);
    for (size_t i = 0; i < block->queries; i++, dy += block->width, y += block->width) {
        vec products = vec_zero();
        for (size_t k = 0; k < depth; k += LANES) {
            vec share = vec_load_upto(dy + k, depth - k) * inverses[i];
            vec_store(dy_rows + i * padded + k, share);
            products = vec_fma(share, vec_load_upto(y + k, depth - k), products);
        }
        means[i] = vec_sum(products);
    }
}

static void attend_backward(const struct attention_gradients *g, const struct query_tile *block,
                            float *scratch) {
    const size_t depth = block->shape->depth, padded = attention_padded_depth(block->shape);
    const bool kept = attention_kept_floats(block->shape);
    float *scores = scratch, *slopes = scores + (size_t)TILE * TILE;
    float *queries = slopes + (size_t)TILE * TILE, *query_rows = queries + padded * TILE;
    float *dy = query_rows + padded * TILE, *dy_rows = dy + padded * TILE;
    float *dqueries = dy_rows + padded * TILE, means[TILE];
    if (block->first_key == block->end_key)
        return;
    if (!kept)
        copy_transposed(queries, TILE, queries_of(block, g->qkv));
    copy_block(query_rows, padded, queries_of(block, g->qkv));
    take_dy(dy_rows, means, g, block);
    copy_transposed(dy, TILE, (struct matrix_block){dy_rows, block->queries, depth, padded});

    const float *weights = kept ? g->saved + weights_at(block) : scores;
    for (size_t key = block->first_key; key < block->end_key; key += TILE) {
        const size_t keys = size_min(block->end_key - key, TILE);
        const size_t keys_at = part_at(block, ATTENTION_KEY, key);
        const size_t values_at = part_at(block, ATTENTION_VALUE, key);
        if (!kept) {
            score(scores, block, g->qkv, key, keys, queries);
            weigh_again(scores, g->saved, block, keys);
        }
        spread(slopes, block, g->qkv + values_at, keys, dy);
        through_softmax(slopes, weights, means, block, keys);
        gather_by_key(g->dqkv + values_at, block, weights, keys, dy_rows);
        gather_by_key(g->dqkv + keys_at, block, slopes, keys, query_rows);
        gather_by_query(dqueries, block, g->qkv + keys_at, key, keys, slopes);
    }
    add_transposed(g->dqkv + part_at(block, ATTENTION_QUERY, block->first),
                   ATTENTION_PARTS * block->width,
                   (struct matrix_block){dqueries, depth, block->queries, TILE});
}

void fast_attention_backward(const struct attention_gradients *gradients,
                             const struct attention *shape, float *scratch) {
    zero_floats(gradients->dqkv, shape->positions * ATTENTION_PARTS * shape->heads * shape->depth);
    for (size_t head = 0; head < shape->heads; head++) {
        for (size_t first = 0; first < shape->positions; first += queries_at_once(shape)) {
            if (abandon_is_due())
                return;
            const struct query_tile block = view_of(shape, head, first);
            attend_backward(gradients, &block, scratch);
        }
    }
}
