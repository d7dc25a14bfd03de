/* One vector for a sequence: the mean of its positions, the first of them, or each feature's
 * largest value. With `mask_padding`, padding does not count. Where no position counts, it is
 * zeros.
 */
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "nn/layers/sequence.h"
#include "nn/layers/states.h"

#define MASK_KEY                                                                                   \
    {                                                                                              \
        "mask_padding", KEY_BOOL, offsetof(struct sequence_pool, mask_padding),                    \
            "whether positions whose id is -1 are left out", .fallback = "false"                   \
    }

static const struct key keys[] = {MASK_KEY, {0}};

static const struct key mean_keys[] = {
    MASK_KEY,
    {"skip", KEY_SIZE, offsetof(struct sequence_pool, skip),
     "how many positions at the start are left out", .max = 1 << 24},
    {0},
};

static bool reads_ids(const struct node *node) {
    return ((const struct sequence_pool *)node->state)->mask_padding;
}

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)params;
    const struct sequence_pool *pool = node->state;
    const struct shape *in = &node->inputs[0]->shape;
    node->shape = (struct shape){1, {shape_last(in)}};
    node->id_inputs = reads_ids(node) << 1;
    return sequence_check(node, node->type->name, in, error) &&
           (pool->skip < in->dims[0] || fail_key(error, node->path.text, "skip",
                                                 "leaves none of the %zu positions", in->dims[0]));
}

static unsigned sequence_use(const struct node *node) {
    return reads_ids(node) ? READS_UNPADDED : 0;
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    const struct shape *in = &node->inputs[0]->shape;
    schedule->flops = (double)shape_size(in);
    schedule->scratch_bytes = in->dims[0] * sizeof(struct row_term);
    schedule->backward_reads = reads_ids(node) || node->type == &sequence_max_layer ? READS_X : 0;
}

static bool counts(const struct node *node, const struct call *call, size_t position) {
    const struct sequence_pool *pool = node->state;
    return sequence_place(call, position) % call->x_packing.length >= pool->skip &&
           (!pool->mask_padding || sequence_id(call, position) >= 0);
}

/* Writes into scratch a term for each position that counts, and returns how many do. */
static size_t list_terms(const struct node *node, const struct call *call, size_t row,
                         enum pass pass) {
    const struct slice positions = sequence_row(call, row);
    const size_t most = node->type == &sequence_first_layer ? 1 : positions.count;
    struct row_term *terms = call->scratch;
    size_t count = 0;
    for (size_t i = 0; i < positions.count && count < most; i++)
        if (counts(node, call, positions.first + i))
            terms[count++] = pass == PASS_FORWARD ? (struct row_term){.from = i}
                                                  : (struct row_term){.to = (uint32_t)i};
    for (size_t i = 0; i < count; i++)
        terms[i].factor = 1 / (float)count;
    return count;
}

static void clear_dx(const struct node *node, const struct call *call) {
    const size_t positions = packing_count(&call->x_packing, call->first_row, call->rows);
    memset(call->dx[0], 0, positions * node_size(node) * sizeof(float));
}

static void forward(const struct node *node, const struct call *call) {
    size_t width = node_size(node);
    memset(call->y, 0, call->rows * width * sizeof(float));
    for (size_t row = 0; row < call->rows; row++)
        call->kernels->add_rows(call->y + row * width,
                                call->x[0] + sequence_row(call, row).first * width, call->scratch,
                                list_terms(node, call, row, PASS_FORWARD), width);
}

static void backward(const struct node *node, const struct call *call) {
    size_t width = node_size(node);
    clear_dx(node, call);
    for (size_t row = 0; row < call->rows; row++)
        call->kernels->add_rows(call->dx[0] + sequence_row(call, row).first * width,
                                call->dy + row * width, call->scratch,
                                list_terms(node, call, row, PASS_BACKWARD), width);
}

/* Among `count` positions of x[positions, width], the first with a feature's largest value. */
static size_t find_largest(const float *x, const struct row_term *terms, size_t count, size_t width,
                           size_t feature) {
    size_t best = terms[0].from * width + feature;
    for (size_t i = 1; i < count; i++) {
        const size_t at = terms[i].from * width + feature;
        best = x[at] > x[best] || isnan(x[at]) ? at : best;
    }
    return best;
}

static void max_forward(const struct node *node, const struct call *call) {
    const size_t width = node_size(node);
    for (size_t row = 0; row < call->rows; row++) {
        const float *x = call->x[0] + sequence_row(call, row).first * width;
        const size_t count = list_terms(node, call, row, PASS_FORWARD);
        for (size_t i = 0; i < width; i++)
            call->y[row * width + i] =
                count ? x[find_largest(x, call->scratch, count, width, i)] : 0;
    }
}

static void max_backward(const struct node *node, const struct call *call) {
    const size_t width = node_size(node);
    clear_dx(node, call);
    for (size_t row = 0; row < call->rows; row++) {
        const size_t at = sequence_row(call, row).first * width;
        const size_t count = list_terms(node, call, row, PASS_FORWARD);
        for (size_t i = 0; count && i < width; i++)
            call->dx[0][at + find_largest(call->x[0] + at, call->scratch, count, width, i)] =
                call->dy[row * width + i];
    }
}

/* 1 at the positions that count and 0 elsewhere, as [N, positions, 1]. */
static const char *write_mask(struct onnx_builder *b, const char *ids) {
    return onnx_cast(b, sequence_onnx_mask(b, ids, onnx_ints(b, 2)), ONNX_FLOAT);
}

static const char *write_skip(struct onnx_builder *b, const struct node *node, const char *x) {
    const size_t skip = ((const struct sequence_pool *)node->state)->skip;
    return skip ? onnx_op(b, "Slice", x, onnx_ints(b, skip), onnx_ints(b, INT64_MAX),
                          onnx_ints(b, 1))
                : x;
}

static const char *write_mean_onnx(struct onnx_builder *b, const struct node *node,
                                   const char *const *x) {
    const char *positions = onnx_ints(b, 1), *values = write_skip(b, node, x[0]);
    if (node->input_count == 1)
        return onnx_reshape(b, onnx_op(b, "ReduceMean", values, positions), &node->shape);
    const char *mask = write_mask(b, write_skip(b, node, x[1]));
    const char *sum = onnx_op(b, "ReduceSum", onnx_op(b, "Mul", values, mask), positions);
    const char *count = onnx_op(b, "ReduceSum", mask, positions);
    const char *mean = onnx_op(b, "Div", sum, onnx_op(b, "Max", count, onnx_float(b, 1)));
    return onnx_reshape(b, mean, &node->shape);
}

static const char *write_first_onnx(struct onnx_builder *b, const struct node *node,
                                    const char *const *x) {
    if (node->input_count == 1) {
        const char *y = onnx_op(b, "Gather", x[0], onnx_int(b, 0));
        onnx_set_int(b, "axis", 1);
        return y;
    }
    const char *mask = write_mask(b, x[1]);
    const char *is_first =
        onnx_op(b, "Equal", onnx_op(b, "CumSum", mask, onnx_int(b, 1)), onnx_float(b, 1));
    const char *weights = onnx_op(b, "Where", is_first, mask, onnx_float(b, 0));
    const char *y = onnx_op(b, "ReduceSum", onnx_op(b, "Mul", x[0], weights), onnx_ints(b, 1));
    return onnx_reshape(b, y, &node->shape);
}

static const char *write_max_onnx(struct onnx_builder *b, const struct node *node,
                                  const char *const *x) {
    const char *positions = onnx_ints(b, 1);
    if (node->input_count == 1)
        return onnx_reshape(b, onnx_op(b, "ReduceMax", x[0], positions), &node->shape);
    const char *filled = sequence_onnx_mask(b, x[1], onnx_ints(b, 2));
    const char *values = onnx_op(b, "Where", filled, x[0], onnx_float(b, -FLT_MAX));
    const char *any = onnx_op(b, "ReduceMax", onnx_cast(b, filled, ONNX_FLOAT), positions);
    const char *y = onnx_op(b, "Mul", onnx_op(b, "ReduceMax", values, positions), any);
    return onnx_reshape(b, y, &node->shape);
}

const struct layer_type sequence_mean_layer = {
    .name = "sequence_mean",
    .keys = mean_keys,
    .state_size = sizeof(struct sequence_pool),
    .reads_ids = reads_ids,
    .build = build,
    .write_onnx = write_mean_onnx,
    .cpu.sequence_use = sequence_use,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};

const struct layer_type sequence_first_layer = {
    .name = "sequence_first",
    .keys = keys,
    .state_size = sizeof(struct sequence_pool),
    .reads_ids = reads_ids,
    .build = build,
    .write_onnx = write_first_onnx,
    .cpu.sequence_use = sequence_use,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};

const struct layer_type sequence_max_layer = {
    .name = "sequence_max",
    .keys = keys,
    .state_size = sizeof(struct sequence_pool),
    .reads_ids = reads_ids,
    .build = build,
    .write_onnx = write_max_onnx,
    .cpu.sequence_use = sequence_use,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = max_forward, [PASS_BACKWARD] = max_backward},
};
