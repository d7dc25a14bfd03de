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

/* Queries are numbered as their results lie in y. */
static struct attention_query query_at(const struct attention *shape, const float *qkv,
                                       size_t index) {
    struct attention_query q = {shape,     qkv, index / shape->heads, index % shape->heads,
                                -INFINITY, 0};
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
                             const struct attention *shape, float *scratch) {
    (void)saved, (void)scratch;
    const size_t depth = shape->depth, queries = shape->positions * shape->heads;
    memset(y, 0, queries * depth * sizeof *y);
    for (size_t i = 0; i < queries; i++) {
        const struct attention_query q = query_at(shape, qkv, i);
        for (size_t key = 0; key < shape->positions; key++)
            add_scaled(y + i * depth, qkv + part_at(&q, ATTENTION_VALUE, key), weight(&q, key),
                       depth);
    }
}

void plain_attention_backward(const struct attention_gradients *gradients,
                              const struct attention *shape, float *scratch) {
    (void)scratch;
    const size_t depth = shape->depth, queries = shape->positions * shape->heads;
    const float *qkv = gradients->qkv;
    float *dqkv = gradients->dqkv;
    memset(dqkv, 0, ATTENTION_PARTS * queries * depth * sizeof *dqkv);
    for (size_t i = 0; i < queries; i++) {
        const struct attention_query q = query_at(shape, qkv, i);
        const float *dy = gradients->dy + i * depth;
        const size_t query = part_at(&q, ATTENTION_QUERY, q.position);
        double mean = 0;
        for (size_t j = 0; j < shape->positions; j++)
            mean += weight(&q, j) * dot(dy, qkv + part_at(&q, ATTENTION_VALUE, j), depth);
        for (size_t j = 0; j < shape->positions; j++) {
            size_t key = part_at(&q, ATTENTION_KEY, j), value = part_at(&q, ATTENTION_VALUE, j);
            double share = weight(&q, j);
            double slope = share * (dot(dy, qkv + value, depth) - mean) / sqrt((double)depth);
            add_scaled(dqkv + value, dy, share, depth);
            add_scaled(dqkv + query, qkv + key, slope, depth);
            add_scaled(dqkv + key, qkv + query, slope, depth);
        }
    }
}
