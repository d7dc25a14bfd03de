/* The core of attention. The heads are split into matrices of their own, so that each product is
 * one batched call for all the heads of all rows. The split queries, keys and values are saved, and
 * so are the weights. */
#include <math.h>

#include "engine/cuda/operator.h"
#include "nn/layers/attention.h"

enum {
    SCORE_ALIGNMENT = 8 /* elements, which the tensor cores want a row to be a multiple of */
};

static struct device_heads heads_of(const struct node *node, const struct operator_call *call) {
    const struct attention_settings *settings = node->state;
    const struct device_sequences sequences = operator_sequences(node, call);
    return (struct device_heads){sequences, settings->heads, operator_width(node) / settings->heads,
                                 settings->causal,
                                 size_round_up(sequences.length, SCORE_ALIGNMENT)};
}

/* Each has a matrix for each head of each row. */
struct head_arrays {
    struct device_heads heads;
    size_t score_count;
    struct device_matrix parts[ATTENTION_PARTS], weights;  /* saved */
    struct device_matrix scores, mixed;                    /* or their gradients */
    struct device_matrix dscores, dparts[ATTENTION_PARTS]; /* only in training */
    struct arena_layout saved, scratch;
};

/* `count` arrays of `size` elements, end to end. */
static void place_matrices(struct device_matrix *matrices, size_t count, size_t size, size_t stride,
                           bool bfloat16, struct arena_layout *layout) {
    const struct device_array all = {
        arena_place(layout, size_mul(count, size), device_element_bytes(bfloat16)), bfloat16};
    for (size_t i = 0; i < count; i++)
        matrices[i] = (struct device_matrix){device_array_at(all, i * size), stride};
}

static struct head_arrays arrays_of(const struct node *node, const struct operator_call *call) {
    struct head_arrays a = {heads_of(node, call), .saved = {call->saved},
                            .scratch = {call->scratch}};
    const size_t count = operator_count(node, call), depth = a.heads.depth, stride = a.heads.stride;
    const bool half = call->bfloat16;
    a.score_count = size_mul(call->positions * a.heads.heads, stride);
    place_matrices(a.parts, ATTENTION_PARTS, count, depth, half, &a.saved);
    place_matrices(&a.weights, 1, a.score_count, stride, half, &a.saved);
    place_matrices(&a.scores, 1, a.score_count, stride, false, &a.scratch);
    place_matrices(&a.mixed, 1, count, depth, half, &a.scratch);
    if (call->training) {
        place_matrices(&a.dscores, 1, a.score_count, stride, half, &a.scratch);
        place_matrices(a.dparts, ATTENTION_PARTS, count, depth, half, &a.scratch);
    }
    return a;
}

static struct operator_room room(const struct node *node, const struct operator_call *call) {
    const struct head_arrays a = arrays_of(node, call);
    return (struct operator_room){a.saved.used_bytes, a.scratch.used_bytes,
                                  .largest = a.score_count};
}

/* scores[length, length] = factor * a[length, depth] b[length, depth]'. */
static void compare(const struct operator_call *call, const struct head_arrays *arrays,
                    struct device_matrix a, struct device_matrix b, float factor) {
    const struct device_heads *heads = &arrays->heads;
    const struct device_product product = {
        .m = heads->sequences.length,
        .n = heads->sequences.length,
        .k = heads->depth,
        .c = arrays->scores,
        .a = a,
        .b = b,
        .transpose_b = true,
        .factor = factor,
        .batch = heads->sequences.rows * heads->heads,
    };
    call->gpu->matmul(call->device, product);
}

/* c[length, depth] = factor * weights[length, length] b[length, depth], or with their transpose. */
static void mix(const struct operator_call *call, const struct device_heads *heads,
                struct device_matrix c, struct device_matrix weights, bool transposed,
                struct device_matrix b, float factor) {
    const struct device_product product = {
        .m = heads->sequences.length,
        .n = heads->depth,
        .k = heads->sequences.length,
        .c = c,
        .a = weights,
        .b = b,
        .transpose_a = transposed,
        .factor = factor,
        .batch = heads->sequences.rows * heads->heads,
    };
    call->gpu->matmul(call->device, product);
}

static float score_factor(const struct device_heads *heads) {
    return 1 / sqrtf((float)heads->depth);
}

static void forward(const struct node *node, const struct operator_call *call) {
    const struct head_arrays a = arrays_of(node, call);
    const struct device_matrix *parts = a.parts;
    call->gpu->split_heads(call->device, parts->values, call->x[0], ATTENTION_PARTS, a.heads);
    compare(call, &a, parts[ATTENTION_QUERY], parts[ATTENTION_KEY], score_factor(&a.heads));
    call->gpu->attend(call->device, a.weights.values, a.scores.values.data, a.heads);
    mix(call, &a.heads, a.mixed, a.weights, false, parts[ATTENTION_VALUE], 1);
    call->gpu->merge_heads(call->device, call->y, a.mixed.values, 1, a.heads);
}

static void backward(const struct node *node, const struct operator_call *call) {
    const struct head_arrays a = arrays_of(node, call);
    const struct device_matrix *parts = a.parts, *dparts = a.dparts;
    const float factor = score_factor(&a.heads);
    call->gpu->split_heads(call->device, a.mixed.values, call->dy, 1, a.heads);
    mix(call, &a.heads, dparts[ATTENTION_VALUE], a.weights, true, a.mixed, 1);
    compare(call, &a, a.mixed, parts[ATTENTION_VALUE], 1);
    call->gpu->attend_backward(call->device, a.dscores.values, a.scores.values.data,
                               a.weights.values, a.heads);
    mix(call, &a.heads, dparts[ATTENTION_QUERY], a.dscores, false, parts[ATTENTION_KEY], factor);
    mix(call, &a.heads, dparts[ATTENTION_KEY], a.dscores, true, parts[ATTENTION_QUERY], factor);
    call->gpu->merge_heads(call->device, call->dx[0], dparts->values, ATTENTION_PARTS, a.heads);
}

const struct device_operator attention_operator = {
    .multiplies = true,
    .room = room,
    .forward = forward,
    .backward = backward,
};
