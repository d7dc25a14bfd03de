/* Makes an attention's queries, keys and values ready for its core, a position at a time. It may
 * normalise the heads of queries and keys, and turn them by their position. Then it repeats each
 * head of keys and values for its group of queries, so that the core has as many of each. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "nn/layers/attention.h"
#include "nn/layers/rms_norm.h"
#include "nn/layers/sequence.h"

enum {
    ROTATED_POSITIONS_MAX = 1 << 20,
};

struct attention_heads {
    struct attention_settings settings;
    const struct node *sequence; /* that the attention reads */

    size_t depth, group;
    float *frequencies; /* [depth / 2], or NULL */
};

#define AT(member) offsetof(struct rotary_settings, member)

const struct key rotary_keys[] = {
    {"theta", KEY_NUMBER, AT(theta), "pair i of a head turns by theta^(-2i / its width) a position",
     .fallback = "10000.0", .min = 1, .max = 1e12},
    {"original_length", KEY_SIZE, AT(original_length),
     "the positions over which a pair's turns are counted, to stretch the slow ones", .min = 1,
     .max = 1 << 24},
    {"factor", KEY_NUMBER, AT(factor), "how much slower the slowest pairs become", .min = 1,
     .max = 1e6},
    {"low_turns", KEY_NUMBER, AT(low_turns), "a pair with fewer turns is slowed by all of that",
     .max = 1e6},
    {"high_turns", KEY_NUMBER, AT(high_turns), "a pair with more turns is not slowed", .max = 1e6},
    {0},
};

/* The first step is rounded as in transformers, since far positions magnify its last bit. */
static float frequency_of(const struct rotary_settings *rotary, size_t pair, size_t pairs) {
    const float frequency = 1 / (float)pow(rotary->theta, (float)pair / (float)pairs);
    if (!rotary->original_length)
        return frequency;
    const double turns = (double)rotary->original_length * frequency / (2 * M_PI);
    const double kept =
        fmin(fmax((turns - rotary->low_turns) / (rotary->high_turns - rotary->low_turns), 0), 1);
    return (float)(frequency * (kept + (1 - kept) / rotary->factor));
}

static bool build_rotary(struct node *node, struct error *error) {
    struct attention_heads *self = node->state;
    const size_t pairs = self->depth / 2;
    if (self->depth % 2 != 0)
        return fail_key(error, node->path.text, "rotary",
                        "turns pairs of values, but a head has %zu", self->depth);
    if (node->shape.dims[0] > ROTATED_POSITIONS_MAX)
        return fail_key(error, node->path.text, "rotary", "is for at most %d positions",
                        ROTATED_POSITIONS_MAX);
    self->frequencies = memory_new(pairs, sizeof *self->frequencies);
    for (size_t i = 0; i < pairs; i++)
        self->frequencies[i] = frequency_of(&self->settings.rotary, i, pairs);
    return true;
}

static bool build(struct node *node, struct param_list *params, struct error *error) {
    struct attention_heads *self = node->state;
    const struct attention_settings *settings = &self->settings;
    node->shape = self->sequence->shape;
    if (!sequence_check(node, "attention", &node->shape, error))
        return false;
    const size_t width = node->shape.dims[1];
    if (!settings->head_width && width % settings->heads != 0)
        return fail_key(error, node->path.text, "heads", "must divide the width, which is %zu",
                        width);
    self->depth = settings->head_width ? settings->head_width : width / settings->heads;
    self->group = settings->heads / settings->kv_heads;
    node->shape.dims[1] = ATTENTION_PARTS * settings->heads * self->depth;
    if (settings->qk_norm) {
        node_add_param(node, params, "query_scale", (struct shape){1, {self->depth}}, INIT_ONES);
        node_add_param(node, params, "key_scale", (struct shape){1, {self->depth}}, INIT_ONES);
    }
    return !settings->rotary.theta || build_rotary(node, error);
}

static void release(struct node *node) {
    free(((struct attention_heads *)node->state)->frequencies);
}

/* Of x, in which the parts lie end to end. */
static struct slice heads_of(const struct attention_heads *self, enum attention_part part) {
    const size_t heads = self->settings.heads, kv_heads = self->settings.kv_heads;
    return part == ATTENTION_QUERY ? (struct slice){0, heads}
                                   : (struct slice){heads + (part - 1) * kv_heads, kv_heads};
}

static size_t turned_heads(const struct attention_heads *self) {
    return heads_of(self, ATTENTION_VALUE).first;
}

static size_t x_width(const struct node *node) {
    return shape_last(&node->inputs[0]->shape);
}

/* The scratch holds a position of x. Its norms save 1 / the root of each head. */
static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    const struct attention_heads *self = node->state;
    schedule->flops = 4.0 * (double)node_size(node);
    schedule->scratch_bytes = x_width(node) * sizeof(float);
    if (!self->settings.qk_norm)
        return;
    schedule->saved_bytes = node_length(node) * turned_heads(self) * sizeof(float);
    schedule->backward_reads = READS_X;
}

static struct rms_norm norm_of(const struct node *node, enum attention_part part) {
    const struct attention_heads *self = node->state;
    return (struct rms_norm){self->depth, node->params[part]->value, (float)self->settings.epsilon};
}

static float *roots_at(const struct attention_heads *self, const struct call *call, size_t position,
                       struct slice heads) {
    return call->saved ? (float *)call->saved + position * turned_heads(self) + heads.first : NULL;
}

static void rotate(float *values, const struct attention_heads *self, const struct call *call,
                   size_t position, float direction) {
    const float place = (float)(call_place(call, position) % call->packing.length);
    if (self->frequencies)
        call->kernels->rotate(values, values,
                              &(struct rotation){turned_heads(self), self->depth / 2,
                                                 self->frequencies, direction * place});
}

static void forward(const struct node *node, const struct call *call) {
    const struct attention_heads *self = node->state;
    const size_t depth = self->depth, width = self->settings.heads * depth;
    float *ready = call->scratch;
    for (size_t position = 0; position < call->positions; position++) {
        const float *x = call->x[0] + position * x_width(node);
        float *y = call->y + position * ATTENTION_PARTS * width;
        memcpy(ready, x, x_width(node) * sizeof *x);
        for (enum attention_part part = 0; self->settings.qk_norm && part < ATTENTION_VALUE;
             part++) {
            const struct slice heads = heads_of(self, part);
            const struct rms_norm norm = norm_of(node, part);
            call->kernels->rms_norm_forward(ready + heads.first * depth,
                                            roots_at(self, call, position, heads),
                                            x + heads.first * depth, heads.count, &norm);
        }
        rotate(ready, self, call, position, 1);
        memcpy(y, ready, width * sizeof *y);
        for (size_t head = 0; head < 2 * self->settings.heads; head++)
            memcpy(y + width + head * depth, ready + width + head / self->group * depth,
                   depth * sizeof *y);
    }
}

static void backward(const struct node *node, const struct call *call) {
    const struct attention_heads *self = node->state;
    const size_t depth = self->depth, width = self->settings.heads * depth;
    float *dready = call->scratch;
    for (size_t position = 0; position < call->positions; position++) {
        const float *dy = call->dy + position * ATTENTION_PARTS * width;
        const size_t at = position * x_width(node);
        memcpy(dready, dy, width * sizeof *dy);
        for (size_t head = 0; head < 2 * self->settings.kv_heads; head++)
            call->kernels->sum_rows(dready + width + head * depth,
                                    dy + width + head * self->group * depth, self->group, depth,
                                    depth, false);
        rotate(dready, self, call, position, -1);
        if (call->dx[0])
            memcpy(call->dx[0] + at, dready, x_width(node) * sizeof *dready);
        for (enum attention_part part = 0; self->settings.qk_norm && part < ATTENTION_VALUE;
             part++) {
            const struct slice heads = heads_of(self, part);
            const struct rms_norm norm = norm_of(node, part);
            const struct rms_norm_gradients gradients = {
                .dx = call->dx[0] ? call->dx[0] + at + heads.first * depth : NULL,
                .dscale = call->gradients[part],
                .dy = dready + heads.first * depth,
                .x = call->x[0] + at + heads.first * depth,
                .inverse_roots = roots_at(self, call, position, heads),
            };
            call->kernels->rms_norm_backward(&gradients, heads.count, &norm);
        }
    }
}

/* x is [N, positions, heads, 1, depth]. */
static const char *write_rotation(struct onnx_builder *b, const struct attention_heads *self,
                                  const char *x) {
    const size_t pairs = self->depth / 2;
    const char *length = onnx_op(b, "Squeeze", sequence_onnx_length(b, x));
    const char *positions = onnx_op(b, "Range", onnx_int(b, 0), length, onnx_int(b, 1));
    positions = onnx_op(b, "Unsqueeze", onnx_cast(b, positions, ONNX_FLOAT), onnx_ints(b, 1, 2, 3));
    const char *angles =
        onnx_op(b, "Mul", positions, onnx_vector(b, ONNX_FLOAT, self->frequencies, pairs));
    const char *sine = onnx_op(b, "Sin", angles), *cosine = onnx_op(b, "Cos", angles);
    const char *first = onnx_slice(b, x, 0, pairs), *second = onnx_slice(b, x, pairs, pairs);
    const char *halves[2];
    for (size_t i = 0; i < 2; i++) {
        const char *own = onnx_op(b, "Mul", i ? second : first, cosine);
        halves[i] = onnx_op(b, i ? "Add" : "Sub", own, onnx_op(b, "Mul", i ? first : second, sine));
    }
    return onnx_concat(b, halves, 2);
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const struct attention_heads *self = node->state;
    const size_t depth = self->depth;
    const char *parts[ATTENTION_PARTS];
    for (enum attention_part part = 0; part < ATTENTION_PARTS; part++) {
        const struct slice heads = heads_of(self, part);
        const char *y = onnx_slice(b, x[0], heads.first * depth, heads.count * depth);
        y = onnx_reshape(b, y, &(struct shape){4, {ONNX_ANY_LENGTH, heads.count, 1, depth}});
        if (part != ATTENTION_VALUE && self->settings.qk_norm)
            y = rms_norm_write_onnx(b, y, node->params[part], self->settings.epsilon);
        if (part != ATTENTION_VALUE && self->frequencies)
            y = write_rotation(b, self, y);
        if (part != ATTENTION_QUERY)
            y = onnx_op(b, "Expand", y, onnx_ints(b, (int64_t)self->group, 1));
        parts[part] =
            onnx_reshape(b, y, &(struct shape){2, {ONNX_ANY_LENGTH, self->settings.heads * depth}});
    }
    return onnx_concat(b, parts, ATTENTION_PARTS);
}

const struct layer_type attention_heads_layer = {
    .name = "attention_heads",
    .state_size = sizeof(struct attention_heads),
    .build = build,
    .release = release,
    .write_onnx = write_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};

struct node *attention_heads_attach(const struct assembly *assembly, struct node *qkv,
                                    const struct node *sequence,
                                    const struct attention_settings *settings) {
    if (!settings->rotary.theta && !settings->qk_norm && settings->kv_heads == settings->heads)
        return qkv;
    struct node *node = assembly_add(assembly, "heads", &attention_heads_layer, qkv, NULL);
    *(struct attention_heads *)node->state = (struct attention_heads){*settings, sequence};
    return node;
}
