/* Adds a learned vector to each position of a sequence. */
#include "nn/layers/sequence.h"

struct position_embedding {
    size_t length;
    double deviation;
};

static const struct key keys[] = {
    {"length", KEY_SIZE, offsetof(struct position_embedding, length),
     "the table's rows; the sequence's length by default", .min = 1, .max = 1 << 24},
    {"deviation", KEY_NUMBER, offsetof(struct position_embedding, deviation),
     "the spread of its first values", .fallback = "0.02", .max = 1e6},
    {0},
};

static bool build(struct node *node, struct param_list *params, struct error *error) {
    const struct position_embedding *layer = node->state;
    node->shape = node->inputs[0]->shape;
    if (!sequence_check(node, node->type->name, &node->shape, error))
        return false;
    struct shape table = node->shape;
    if (layer->length)
        table.dims[0] = layer->length;
    if (table.dims[0] < node->shape.dims[0])
        return fail_key(error, node->path.text, "length",
                        "is %zu, but \"%s\" gives a sequence of %zu positions", layer->length,
                        node->inputs[0]->name, node->shape.dims[0]);
    node_add_param(node, params, "embedding", table, INIT_NORMAL)->deviation = layer->deviation;
    return true;
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    schedule->flops = (double)node_size(node);
    schedule->dx_is_dy = true;
}

static void forward(const struct node *node, const struct call *call) {
    size_t size = node_size(node);
    for (size_t row = 0; row < call->rows; row++)
        call->kernels->add(call->y + row * size, call->x[0] + row * size, node->params[0]->value,
                           size);
}

static void backward(const struct node *node, const struct call *call) {
    size_t size = node_size(node);
    if (call->gradients[0])
        call->kernels->sum_rows(call->gradients[0], call->dy, call->rows, size, size, true);
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const char *table = onnx_weight(b, node->params[0]), *zero = onnx_ints(b, 0);
    return onnx_op(b, "Add", x[0],
                   onnx_op(b, "Slice", table, zero, onnx_ints(b, node->shape.dims[0])));
}

const struct layer_type position_embedding_layer = {
    .name = "position_embedding",
    .keys = keys,
    .state_size = sizeof(struct position_embedding),
    .build = build,
    .write_onnx = write_onnx,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
