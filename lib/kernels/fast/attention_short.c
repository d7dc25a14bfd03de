/* Attention over a sequence that fits one tile.
 *
 * Its products are so small that copies and calls would cost as much as they do. So they read and
 * write the arrays in place, and each call does a group of heads. The weights are saved, as
 * [heads, keys, queries]. */
#include "kernels/fast/attention_parts.h"

/* Some heads of a sequence. */
struct head_group {
    const struct attention *shape;
    size_t first_head, heads;
    size_t width, qkv_width; /* the strides of y and of qkv */
    size_t lanes;            /* the positions, padded to whole vectors */
    size_t head_floats;      /* of a [keys, queries] */
    struct score_tile tile;
};

static struct head_group group_at(const struct attention *shape,
                                  const struct attention_piece *piece, size_t first_head) {
    const size_t lanes = size_round_up(shape->positions, LANES);
    /* No operand is larger than a tile, so what one product writes is in cache for the next. */
    const size_t most = (size_t)TILE * TILE / (lanes * size_max(shape->depth, lanes));
    return (struct head_group){
        .shape = shape,
        .first_head = first_head,
        .heads = size_min(size_max(most, 1), piece->end_head - first_head),
        .width = shape->heads * shape->depth,
        .qkv_width = ATTENTION_PARTS * shape->heads * shape->depth,
        .lanes = lanes,
        .head_floats = shape->positions * lanes,
        .tile = {{0, shape->positions}, {0, end_of_keys(shape)}},
    };
}

/* Where the group starts in a row of qkv. Its queries start where it does in a row of y. */
static size_t part_at(const struct head_group *g, enum attention_part part) {
    return part * g->width + g->first_head * g->shape->depth;
}

static void transpose(float *columns, const struct head_group *g, const float *rows,
                      size_t stride) {
    copy_transposed(
        columns, g->lanes,
        (struct matrix_block){rows, g->shape->positions, g->heads * g->shape->depth, stride});
}

/* tiles[keys, queries] = part[keys, depth] columns[depth, queries], where `part` lies in qkv. */
static void spread(float *tiles, const struct head_group *g, struct score_tile band,
                   const float *part, const float *columns) {
    const size_t depth = g->shape->depth;
    stack_run(&(struct stack){
        .items = g->heads,
        .rows = band.keys.count,
        .columns = size_round_up(band.queries.count, LANES),
        .depth = depth,
        .a = part,
        .a_item = depth,
        .a_row = g->qkv_width,
        .a_k = 1,
        .b = columns + band.queries.first,
        .b_item = depth * g->lanes,
        .b_k = g->lanes,
        .c = tiles + band.queries.first,
        .c_item = g->head_floats,
        .c_row = g->lanes,
    });
}

/* sums[queries, depth] = the transpose of tiles[keys, queries], times part[keys, depth]. */
static void gather_by_query(float *sums, size_t stride, const struct head_group *g,
                            struct score_tile band, const float *tiles, const float *part) {
    const size_t depth = g->shape->depth;
    stack_run(&(struct stack){
        .items = g->heads,
        .rows = band.queries.count,
        .columns = depth,
        .depth = band.keys.count,
        .a = tiles + band.queries.first,
        .a_item = g->head_floats,
        .a_row = 1,
        .a_k = g->lanes,
        .b = part,
        .b_item = depth,
        .b_k = g->qkv_width,
        .c = sums + band.queries.first * stride,
        .c_item = depth,
        .c_row = stride,
    });
}

/* part[keys, depth] = tiles[keys, queries] rows[queries, depth], where `part` lies in dqkv. */
static void gather_by_key(float *part, const struct head_group *g, const float *tiles,
                          const float *rows, size_t stride) {
    const size_t depth = g->shape->depth, keys = g->tile.keys.count;
    for (size_t first = 0; first < keys; first += band_size(g->shape, g->tile)) {
        const struct score_tile strip = strip_at(g->shape, g->tile, first);
        stack_run(&(struct stack){
            .items = g->heads,
            .rows = strip.keys.count,
            .columns = depth,
            .depth = strip.queries.count,
            .a = tiles + first * g->lanes + first,
            .a_item = g->head_floats,
            .a_row = g->lanes,
            .a_k = 1,
            .b = rows + first * stride,
            .b_item = depth,
            .b_k = stride,
            .c = part + first * g->qkv_width,
            .c_item = depth,
            .c_row = g->qkv_width,
        });
    }
    for (size_t key = keys; key < g->shape->positions; key++)
        zero_floats(part + key * g->qkv_width, g->heads * depth);
}

static void softmax(float *tiles, const struct head_group *g, struct score_tile band) {
    const float to_bits = (float)M_LOG2E / sqrtf((float)g->shape->depth);
    const size_t keys = band.keys.count, stride = g->lanes;
    for (size_t head = 0; head < g->heads; head++) {
        float *scores = tiles + head * g->head_floats + band.queries.first;
        mask_scores(scores, stride, g->shape, band);
        for (size_t j = 0; j < band.queries.count; j += LANES) {
            const vec peak = column_peak(scores + j, keys, stride);
            const vec inverse = inverse_of(weigh_column(scores + j, keys, stride, peak, to_bits));
            for (size_t at = j; at < keys * stride; at += stride)
                vec_store(scores + at, vec_load(scores + at) * inverse);
        }
    }
}

static void forward(float *y, float *saved, const float *qkv, const struct head_group *g,
                    float *scratch) {
    float *columns = scratch, *weights = saved ? saved + g->first_head * g->head_floats
                                               : columns + g->heads * g->shape->depth * g->lanes;
    transpose(columns, g, qkv + part_at(g, ATTENTION_QUERY), g->qkv_width);
    for (size_t first = 0; first < g->shape->positions; first += band_size(g->shape, g->tile)) {
        const struct score_tile band = band_at(g->shape, g->tile, first);
        spread(weights, g, band, qkv + part_at(g, ATTENTION_KEY), columns);
        softmax(weights, g, band);
        gather_by_query(y + part_at(g, ATTENTION_QUERY), g->width, g, band, weights,
                        qkv + part_at(g, ATTENTION_VALUE));
    }
}

void short_attention_forward(float *y, float *saved, const float *qkv,
                             const struct attention *shape, const struct attention_piece *piece,
                             float *scratch) {
    for (size_t head = piece->first_head; head < piece->end_head && !abandon_is_due();) {
        const struct head_group g = group_at(shape, piece, head);
        forward(y, saved, qkv, &g, scratch);
        head += g.heads;
    }
}

/* The sum of a column of a * b, in two halves that do not wait for each other. */
INLINE vec column_dot(const float *a, const float *b, size_t keys, size_t stride) {
    vec even = vec_zero(), odd = vec_zero();
    for (; keys >= 2; keys -= 2, a += 2 * stride, b += 2 * stride) {
        even = vec_fma(vec_load(a), vec_load(b), even);
        odd = vec_fma(vec_load(a + stride), vec_load(b + stride), odd);
    }
    return (keys ? vec_fma(vec_load(a), vec_load(b), even) : even) + odd;
}

/* Turns the weights' gradients into those of the products of queries and keys. */
static void through_softmax(float *slopes, const struct head_group *g, struct score_tile band,
                            const float *weights) {
    const float scale = 1 / sqrtf((float)g->shape->depth);
    const size_t keys = band.keys.count, stride = g->lanes;
    for (size_t head = 0; head < g->heads; head++) {
        for (size_t j = band.queries.first; j < end_of(band.queries); j += LANES) {
            const size_t top = head * g->head_floats + j;
            const vec mean = column_dot(slopes + top, weights + top, keys, stride);
            for (size_t at = top; at < top + keys * stride; at += stride)
                vec_store(slopes + at,
                          vec_load(weights + at) * ((vec_load(slopes + at) - mean) * scale));
        }
    }
}

static void backward(const struct attention_gradients *gradients, const struct head_group *g,
                     float *scratch) {
    const size_t queries = part_at(g, ATTENTION_QUERY), keys = part_at(g, ATTENTION_KEY),
                 values = part_at(g, ATTENTION_VALUE);
    const float *qkv = gradients->qkv, *dy = gradients->dy + queries;
    const float *weights = gradients->saved + g->first_head * g->head_floats;
    float *dqkv = gradients->dqkv;
    float *columns = scratch, *slopes = columns + g->heads * g->shape->depth * g->lanes;
    transpose(columns, g, dy, g->width);
    gather_by_key(dqkv + values, g, weights, dy, g->width);
    for (size_t first = 0; first < g->shape->positions; first += band_size(g->shape, g->tile)) {
        const struct score_tile band = band_at(g->shape, g->tile, first);
        spread(slopes, g, band, qkv + values, columns);
        through_softmax(slopes, g, band, weights);
        gather_by_query(dqkv + queries, g->qkv_width, g, band, slopes, qkv + keys);
    }
    gather_by_key(dqkv + keys, g, slopes, qkv + queries, g->qkv_width);
}

void short_attention_backward(const struct attention_gradients *gradients,
                              const struct attention *shape, const struct attention_piece *piece,
                              float *scratch) {
    for (size_t head = piece->first_head; head < piece->end_head && !abandon_is_due();) {
        const struct head_group g = group_at(shape, piece, head);
        backward(gradients, &g, scratch);
        head += g.heads;
    }
}
