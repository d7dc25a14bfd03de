/* Adds a learned vector to each position of a sequence. */
#include "nn/layers/sequence.h"
#include "nn/layers/states.h"

static const struct key keys[] = {
    {"length", KEY_SIZE, offsetof(struct position_embedding, length),
     "the table's rows; the sequence's length by default", .min = 1, .max = 1 << 24},
    {"offset", KEY_SIZE, offsetof(struct position_embedding, offset),
     "the table's row for the first position", .max = 1 << 24},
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
    table.dims[0] = layer->length ? layer->length : layer->offset + node->shape.dims[0];
    if (table.dims[0] < layer->offset + node->shape.dims[0])
        return fail_key(error, node->path.text, "length",
                        "is %zu, but \"%s\" gives a sequence of %zu positions%s", layer->length,
                        node->inputs[0]->name, node->shape.dims[0],
                        layer->offset ? ", which follow the offset" : "");
    node_add_param(node, params, "embedding", table, INIT_NORMAL)->deviation = layer->deviation;
    return true;
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    schedule->flops = (double)node_size(node);
    schedule->dx_is_dy = true;
}

static unsigned sequence_use(const struct node *node) {
    (void)node;
    return PACKS_ROWS;
}

/* Where the table has the vector of one of the call's positions. */
static size_t table_offset(const struct node *node, const struct call *call, size_t position) {
    const struct position_embedding *layer = node->state;
    const size_t row = layer->offset + call_place(call, position) % call->packing.length;
    return row * shape_last(&node->shape);
}

static void forward(const struct node *node, const struct call *call) {
    const size_t width = shape_last(&node->shape);
    for (size_t i = 0, count; i < call->positions; i += count) {
        count = call_run(call, i);
        call->kernels->add(call->y + i * width, call->x[0] + i * width,
                           node->params[0]->value + table_offset(node, call, i), count * width);
    }
}

static void backward(const struct node *node, const struct call *call) {
    const size_t width = shape_last(&node->shape);
    for (size_t i = 0, count; call->gradients[0] && i < call->positions; i += count) {
        float *gradient = call->gradients[0] + table_offset(node, call, i);
        count = call_run(call, i);
        call->kernels->add(gradient, gradient, call->dy + i * width, count * width);
    }
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const char *first = onnx_ints(b, ((const struct position_embedding *)node->state)->offset);
    const char *end = onnx_op(b, "Add", first, sequence_onnx_length(b, x[0]));
    return onnx_op(b, "Add", x[0],
                   onnx_op(b, "Slice", onnx_weight(b, node->params[0]), first, end));
}

const struct layer_type position_embedding_layer = {
    .name = "position_embedding",
    .keys = keys,
    .state_size = sizeof(struct position_embedding),
    .build = build,
    .write_onnx = write_onnx,
    .cpu.sequence_use = sequence_use,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
