/* The decoder's operators, but for the products with weights. */
#include "nn/decoding/operators.h"

#include <math.h>
#include <string.h>

#include "kernels/blas_bar.h"
#include "nn/layers/attention.h"
#include "nn/layers/embedding.h"

struct node_call {
    const struct node *node;
    const struct decoding_call *call;
};

static size_t width_of(const struct node *node) {
    return shape_last(&node->shape);
}

/* Layers that go by position run their own forward pass. */

static void run_positions(void *context, size_t tile, size_t thread) {
    const struct node *node = ((const struct node_call *)context)->node;
    const struct decoding_call *call = ((const struct node_call *)context)->call;
    const struct slice own =
        slice_of((struct slice){0, call->count}, tile, size_min(call->count, call->threads));
    struct call pass = {
        .kernels = call->kernels,
        .schedule = call->schedule,
        .first_position = own.first,
        .positions = own.count,
        .packing = {.length = call->capacity, .places = call->positions},
        .y = call->y + own.first * width_of(node),
        .scratch = decoding_scratch(call, thread),
    };
    for (size_t i = 0; i < node->input_count; i++)
        pass.x[i] = call->x[i] + own.first * width_of(node->inputs[i]);
    blas_is_barred = true;
    node->type->cpu.passes[PASS_FORWARD](node, &pass);
    blas_is_barred = false;
}

static void go_by_position(const struct node *node, const struct decoding_call *call) {
    team_run_on(call->team, call->threads, size_min(call->count, call->threads), run_positions,
                &(struct node_call){node, call});
}

static void look_up(const struct node *node, const struct decoding_call *call) {
    memset(call->y, 0, call->count * width_of(node) * sizeof *call->y);
    for (size_t i = 0; i < call->count; i++) {
        const size_t id = (size_t)call->tokens[i].id;
        const struct row_term term = {id < node->vocabulary ? id : 0, (uint32_t)i, 1};
        embedding_look_up(call->y, node, call->kernels, &term, 1);
    }
}

/* Attention. For each head of keys, a sequence's cache has keys[depth, capacity] and then
 * values[capacity, depth], so that both are a product's b as they lie. */

struct cached_heads {
    size_t count, group, depth;
};

static struct cached_heads heads_of(const struct node *node) {
    const struct attention_settings *settings = node->state;
    return (struct cached_heads){settings->kv_heads, settings->heads / settings->kv_heads,
                                 width_of(node) / settings->heads};
}

static struct decoding_room attention_room(const struct node *node, size_t capacity) {
    const struct cached_heads heads = heads_of(node);
    const size_t floats = size_mul(heads.group, capacity + heads.depth) + MATMUL_SCRATCH_FLOATS;
    return (struct decoding_room){.cached_floats = 2 * heads.count * heads.depth,
                                  .scratch_bytes = size_mul(floats, sizeof(float))};
}

/* One token's queries of one group, with the cache that they see. */
struct head_view {
    struct cached_heads heads;
    size_t position;
    const float *queries; /* the keys and values follow, a width apart */
    float *keys, *values, *y;
};

static struct head_view view_of(const struct node_call *context, size_t row, size_t head) {
    const struct decoding_call *call = context->call;
    const struct cached_heads heads = heads_of(context->node);
    const size_t width = width_of(context->node), column = head * heads.group * heads.depth;
    const size_t size = call->capacity * heads.depth;
    float *keys = call->cache + (call->tokens[row].sequence * heads.count + head) * 2 * size;
    return (struct head_view){heads,
                              call->tokens[row].position,
                              call->x[0] + row * ATTENTION_PARTS * width + column,
                              keys,
                              keys + size,
                              call->y + row * width + column};
}

static void remember(const struct node_call *context, const struct head_view *view) {
    const size_t width = width_of(context->node), depth = view->heads.depth;
    for (size_t i = 0; i < depth; i++)
        view->keys[i * context->call->capacity + view->position] =
            view->queries[ATTENTION_KEY * width + i];
    memcpy(view->values + view->position * depth, view->queries + ATTENTION_VALUE * width,
           depth * sizeof(float));
}

static void remember_prompt(void *context, size_t head, size_t thread) {
    (void)thread;
    for (size_t row = 0; row < ((const struct node_call *)context)->call->count; row++) {
        const struct head_view view = view_of(context, row, head);
        remember(context, &view);
    }
}

static void attend_group(void *context, size_t tile, size_t thread) {
    const struct decoding_call *call = ((const struct node_call *)context)->call;
    const struct head_view view = view_of(context, tile % call->count, tile / call->count);
    const size_t group = view.heads.group, depth = view.heads.depth, seen = view.position + 1;
    float *scratch = decoding_scratch(call, thread);
    float *queries = scratch + MATMUL_SCRATCH_FLOATS, *scores = queries + group * depth;
    if (!call->is_prompt)
        remember(context, &view);
    call->kernels->scale_rows(queries, view.queries, &(float){1 / sqrtf((float)depth)}, 1,
                              group * depth);
    const struct matmul compare = {
        .m = group,
        .n = seen,
        .k = depth,
        .c = scores,
        .a = queries,
        .b = view.keys,
        .c_stride = seen,
        .a_stride = depth,
        .b_stride = call->capacity,
    };
    const struct matmul mix = {
        .m = group,
        .n = depth,
        .k = seen,
        .c = view.y,
        .a = scores,
        .b = view.values,
        .c_stride = depth,
        .a_stride = seen,
        .b_stride = depth,
    };
    blas_is_barred = true;
    call->kernels->matmul(&compare, scratch);
    for (size_t i = 0; i < group; i++)
        call->kernels->softmax(scores + i * seen, scores + i * seen, seen);
    call->kernels->matmul(&mix, scratch);
    blas_is_barred = false;
}

static void attend(const struct node *node, const struct decoding_call *call) {
    struct node_call context = {node, call};
    const size_t heads = heads_of(node).count;
    if (call->is_prompt)
        team_run_on(call->team, call->threads, heads, remember_prompt, &context);
    team_run_on(call->team, call->threads, heads * call->count, attend_group, &context);
}

/* The table */

static bool reads_field(const struct node *node) {
    bool reads = false;
    for (size_t i = 0; i < node->input_count; i++)
        reads |= node->inputs[i]->field != NULL;
    return reads;
}

const struct decoding_operator *decoding_operator_of(const struct node *node,
                                                     const struct node_schedule *schedule) {
    static const struct decoding_operator by_position = {go_by_position}, embedding = {look_up},
                                          attention = {attend, attention_room};
    if (node->type == &embedding_layer)
        return node->inputs[0]->index == FIELD_INPUTS ? &embedding : NULL;
    if (node->type == &attention_core_layer)
        return ((const struct attention_settings *)node->state)->causal ? &attention : NULL;
    if (reads_field(node))
        return NULL;
    if (node->type == &dense_layer)
        return &decoding_dense;
    const bool stands_alone = !node->type->sum_count && !schedule->shared_bytes &&
                              !schedule_is_tiled(schedule, PASS_FORWARD);
    return node->type == &position_embedding_layer || (node->type->cpu.by_position && stands_alone)
               ? &by_position
               : NULL;
}
