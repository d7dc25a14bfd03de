/* Attention from its definition, one query at a time. It saves nothing for the backward pass. */
#include <math.h>
#include <string.h>

#include "kernels/plain/plain.h"

struct attention_query {
    const struct attention *shape;
    const float *qkv;
    size_t position, head;
    double peak, total; /* of its softmax */
};

static size_t part_at(const struct attention_query *q, enum attention_part part, size_t position) {
    return ((position * ATTENTION_PARTS + part) * q->shape->heads + q->head) * q->shape->depth;
}

static double dot(const float *a, const float *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static bool sees(const struct attention_query *q, size_t key) {
    return !(q->shape->causal && key > q->position) && !(q->shape->ids && q->shape->ids[key] < 0);
}

static double score(const struct attention_query *q, size_t key) {
    return dot(q->qkv + part_at(q, ATTENTION_QUERY, q->position),
               q->qkv + part_at(q, ATTENTION_KEY, key), q->shape->depth) /
           sqrt((double)q->shape->depth);
}

static double weight(const struct attention_query *q, size_t key) {
    return sees(q, key) ? exp(score(q, key) - q->peak) / q->total : 0;
}

static size_t result_at(const struct attention_query *q) {
    return (q->position * q->shape->heads + q->head) * q->shape->depth;
}

static struct attention_query query_at(const struct attention *shape, const float *qkv,
                                       size_t position, size_t head) {
    struct attention_query q = {shape, qkv, position, head, -INFINITY, 0};
    for (size_t key = 0; key < shape->positions; key++)
        q.peak = sees(&q, key) ? fmax(q.peak, score(&q, key)) : q.peak;
    for (size_t key = 0; key < shape->positions; key++)
        q.total += sees(&q, key) ? exp(score(&q, key) - q.peak) : 0;
    return q;
}

static void add_scaled(float *sum, const float *x, double factor, size_t count) {
    for (size_t i = 0; i < count; i++)
        sum[i] = (float)(sum[i] + factor * x[i]);
}

void plain_attention_forward(float *y, float *saved, const float *qkv,
                             const struct attention *shape, const struct attention_piece *piece,
                             float *scratch) {
    (void)saved, (void)scratch;
    const size_t depth = shape->depth;
    for (size_t head = piece->first_head; head < piece->end_head; head++) {
        for (size_t position = piece->first; position < piece->end; position++) {
            const struct attention_query q = query_at(shape, qkv, position, head);
            float *result = memset(y + result_at(&q), 0, depth * sizeof *y);
            for (size_t key = 0; key < shape->positions; key++)
                add_scaled(result, qkv + part_at(&q, ATTENTION_VALUE, key), weight(&q, key), depth);
        }
    }
}

static void differentiate(const struct attention_gradients *g, const struct attention_query *q,
                          const struct attention_piece *piece) {
    const size_t depth = q->shape->depth, query = part_at(q, ATTENTION_QUERY, q->position);
    const float *dy = g->dy + result_at(q);
    float *dquery = g->dqueries ? g->dqueries + result_at(q) : g->dqkv + query;
    memset(dquery, 0, depth * sizeof *dquery);
    double mean = 0;
    for (size_t j = 0; j < q->shape->positions; j++)
        mean += weight(q, j) * dot(dy, g->qkv + part_at(q, ATTENTION_VALUE, j), depth);
    for (size_t j = piece->first; j < piece->end; j++) {
        size_t key = part_at(q, ATTENTION_KEY, j), value = part_at(q, ATTENTION_VALUE, j);
        if (q->position == 0) {
            memset(g->dqkv + key, 0, depth * sizeof *g->dqkv);
            memset(g->dqkv + value, 0, depth * sizeof *g->dqkv);
        }
        double share = weight(q, j);
        double slope = share * (dot(dy, g->qkv + value, depth) - mean) / sqrt((double)depth);
        add_scaled(g->dqkv + value, dy, share, depth);
        add_scaled(dquery, g->qkv + key, slope, depth);
        add_scaled(g->dqkv + key, g->qkv + query, slope, depth);
    }
}

void plain_attention_backward(const struct attention_gradients *gradients,
                              const struct attention *shape, const struct attention_piece *piece,
                              float *scratch) {
    (void)scratch;
    for (size_t head = piece->first_head; head < piece->end_head; head++) {
        for (size_t position = 0; position < shape->positions; position++) {
            const struct attention_query q = query_at(shape, gradients->qkv, position, head);
            differentiate(gradients, &q, piece);
        }
    }
}
