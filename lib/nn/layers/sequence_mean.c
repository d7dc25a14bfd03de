/* The mean of a sequence's positions, or of those that are not padding; zeros if there are none. */
#include <string.h>

#include "base/memory.h"
#include "nn/layers/sequence.h"

static const struct key keys[] = {
    {"mask_padding", KEY_BOOL, 0, "whether positions whose id is -1 are left out",
     .fallback = "false"},
    {0},
};

static bool reads_ids(const struct node *node) {
    return *(const bool *)node->state;
}

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)params;
    const struct shape *in = &node->inputs[0]->shape;
    node->shape = (struct shape){1, {shape_last(in)}};
    node->id_inputs = reads_ids(node) << 1;
    return sequence_check(node, node->type->name, in, error);
}

static unsigned sequence_use(const struct node *node) {
    return reads_ids(node) ? READS_UNPADDED : 0;
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    const struct shape *in = &node->inputs[0]->shape;
    schedule->flops = (double)shape_size(in);
    schedule->scratch_bytes = in->dims[0] * sizeof(struct row_term);
    schedule->backward_reads = reads_ids(node) ? READS_X : 0;
}

/* Writes into scratch a term for each position that counts, and returns how many do. */
static size_t list_terms(const struct node *node, const struct call *call, size_t row,
                         enum pass pass) {
    const struct slice positions = sequence_row(call, row);
    struct row_term *terms = call->scratch;
    size_t count = 0;
    for (size_t i = 0; i < positions.count; i++) {
        if (reads_ids(node) && sequence_id(call, positions.first + i) < 0)
            continue;
        terms[count++] = pass == PASS_FORWARD ? (struct row_term){.from = i}
                                              : (struct row_term){.to = (uint32_t)i};
    }
    for (size_t i = 0; i < count; i++)
        terms[i].factor = 1 / (float)count;
    return count;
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
    const size_t positions = packing_count(&call->x_packing, call->first_row, call->rows);
    memset(call->dx[0], 0, positions * width * sizeof(float));
    for (size_t row = 0; row < call->rows; row++)
        call->kernels->add_rows(call->dx[0] + sequence_row(call, row).first * width,
                                call->dy + row * width, call->scratch,
                                list_terms(node, call, row, PASS_BACKWARD), width);
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const char *positions = onnx_ints(b, 1);
    if (node->input_count == 1)
        return onnx_reshape(b, onnx_op(b, "ReduceMean", x[0], positions), &node->shape);
    const char *mask = onnx_cast(b, sequence_onnx_mask(b, x[1], onnx_ints(b, 2)), ONNX_FLOAT);
    const char *sum = onnx_op(b, "ReduceSum", onnx_op(b, "Mul", x[0], mask), positions);
    const char *count = onnx_op(b, "ReduceSum", mask, positions);
    const char *mean = onnx_op(b, "Div", sum, onnx_op(b, "Max", count, onnx_float(b, 1)));
    return onnx_reshape(b, mean, &node->shape);
}

const struct layer_type sequence_mean_layer = {
    .name = "sequence_mean",
    .keys = keys,
    .state_size = sizeof(bool),
    .reads_ids = reads_ids,
    .build = build,
    .write_onnx = write_onnx,
    .cpu.sequence_use = sequence_use,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
