/* A writer for each layer. Values stay channels last, so each convolution and pool stands between
 * two transposes, which runtimes cancel against their neighbours'. */
#include "nn/onnx_layers.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "nn/layers/sequence.h"
#include "nn/layers/window.h"
#include "nn/onnx_sequences.h"

static const char *weight(struct onnx_builder *b, const struct node *node, size_t index) {
    return onnx_weight(b, node->params[index]);
}

static double setting(const struct node *node, const char *key) {
    return json_number_value(json_object_get(node->json, key));
}

static const char *write_dense(struct onnx_builder *b, const struct node *node,
                               const char *const *x) {
    const char *y = onnx_op(b, "MatMul", x[0], weight(b, node, 0));
    return node->param_count > 1 ? onnx_op(b, "Add", y, weight(b, node, 1)) : y;
}

static const char *write_unembedding(struct onnx_builder *b, const struct node *node,
                                     const char *const *x) {
    const char *kernel = weight(b, node, 0);
    const char *y = onnx_op(b, "MatMul", x[0],
                            node->borrowed_params ? onnx_transpose(b, kernel, 1, 0) : kernel);
    return node->param_count > 1 ? onnx_op(b, "Add", y, weight(b, node, 1)) : y;
}

static const char *channels_first(struct onnx_builder *b, const char *x, const struct node *from) {
    const struct shape *in = &from->shape;
    if (in->rank == 2)
        return onnx_reshape(b, x, &(struct shape){3, {1, in->dims[0], in->dims[1]}});
    return onnx_transpose(b, x, 0, 3, 1, 2);
}

static size_t padding_after(size_t in, size_t out, size_t size, size_t stride, size_t before) {
    return size_max((out - 1) * stride + size, before + in) - (before + in);
}

/* Gives the last operator, whose output is `y`, the node's window. */
static const char *slide(struct onnx_builder *b, const struct node *node, const char *y) {
    const struct window *w = &((const struct sliding *)node->state)->window;
    onnx_set_ints(b, "kernel_shape", w->size_h, w->size_w);
    onnx_set_ints(b, "strides", w->stride_h, w->stride_w);
    onnx_set_ints(b, "pads", w->pad_top, w->pad_left,
                  padding_after(w->in_h, w->out_h, w->size_h, w->stride_h, w->pad_top),
                  padding_after(w->in_w, w->out_w, w->size_w, w->stride_w, w->pad_left));
    return onnx_transpose(b, y, 0, 2, 3, 1);
}

static const char *write_conv2d(struct onnx_builder *b, const struct node *node,
                                const char *const *x) {
    const char *inputs[] = {
        channels_first(b, x[0], node->inputs[0]),
        onnx_transpose(b, weight(b, node, 0), 3, 2, 0, 1),
        node->param_count > 1 ? weight(b, node, 1) : NULL,
    };
    return slide(b, node, onnx_op_of(b, "Conv", inputs, inputs[2] ? 3 : 2));
}

static const char *write_max_pool(struct onnx_builder *b, const struct node *node,
                                  const char *const *x) {
    return slide(b, node, onnx_op(b, "MaxPool", channels_first(b, x[0], node->inputs[0])));
}

static const char *write_avg_pool(struct onnx_builder *b, const struct node *node,
                                  const char *const *x) {
    const char *y = onnx_op(b, "AveragePool", channels_first(b, x[0], node->inputs[0]));
    onnx_set_int(b, "count_include_pad", 1);
    return slide(b, node, y);
}

static const char *write_global_pool(struct onnx_builder *b, const struct node *node,
                                     const char *const *x) {
    static const int64_t axes[RANK_MAX] = {1, 2, 3, 4, 5, 6, 7, 8};
    const char *y =
        onnx_op(b, node->type == &global_max_pool_layer ? "ReduceMax" : "ReduceMean", x[0],
                onnx_vector(b, ONNX_INT64, axes, node->inputs[0]->shape.rank - 1));
    onnx_set_int(b, "keepdims", 0);
    return y;
}

static const char *write_reshape(struct onnx_builder *b, const struct node *node,
                                 const char *const *x) {
    return onnx_reshape(b, x[0], &node->shape);
}

/* ONNX's own operator wants the channels first. */
static const char *write_batch_norm(struct onnx_builder *b, const struct node *node,
                                    const char *const *x) {
    const char *scale = weight(b, node, 0), *bias = weight(b, node, 1), *mean = weight(b, node, 2);
    const char *variance =
        onnx_op(b, "Add", weight(b, node, 3), onnx_float(b, setting(node, "epsilon")));
    const char *factor = onnx_op(b, "Div", scale, onnx_op(b, "Sqrt", variance));
    return onnx_op(b, "Add", onnx_op(b, "Mul", onnx_op(b, "Sub", x[0], mean), factor), bias);
}

static const char *write_layer_norm(struct onnx_builder *b, const struct node *node,
                                    const char *const *x) {
    const char *y = onnx_op(b, "LayerNormalization", x[0], weight(b, node, 0), weight(b, node, 1));
    onnx_set_float(b, "epsilon", layer_norm_epsilon(node));
    return y;
}

static const char *write_nothing(struct onnx_builder *b, const struct node *node,
                                 const char *const *x) {
    (void)b, (void)node;
    return x[0];
}

static const char *fold(struct onnx_builder *b, const char *op, const char *const *x,
                        size_t count) {
    const char *y = x[0];
    for (size_t i = 1; i < count; i++)
        y = onnx_op(b, op, y, x[i]);
    return y;
}

static const char *write_add(struct onnx_builder *b, const struct node *node,
                             const char *const *x) {
    return fold(b, "Add", x, node->input_count);
}

static const char *write_concat(struct onnx_builder *b, const struct node *node,
                                const char *const *x) {
    return onnx_concat(b, x, node->input_count);
}

static const char *write_multiply(struct onnx_builder *b, const struct node *node,
                                  const char *const *x) {
    return fold(b, "Mul", x, node->input_count);
}

static const char *write_dot(struct onnx_builder *b, const struct node *node,
                             const char *const *x) {
    return onnx_op(b, "ReduceSum", write_multiply(b, node, x), onnx_ints(b, node->shape.rank));
}

/* The rows that `ids` name among `count` from `first` on, along a new last axis. An id that is out
 * of range names the first. */
static const char *gather_rows(struct onnx_builder *b, const struct node *node, const char *ids,
                               size_t first, size_t count) {
    const char *zero = onnx_float(b, 0);
    const char *known = onnx_op(b, "And", onnx_op(b, "GreaterOrEqual", ids, zero),
                                onnx_op(b, "Less", ids, onnx_float(b, (double)count)));
    const char *rows = onnx_cast(b, onnx_op(b, "Where", known, ids, zero), ONNX_INT64);
    rows = onnx_op(b, "Add", rows, onnx_int(b, (int64_t)first));
    return onnx_op(b, "Gather", weight(b, node, 0), rows);
}

/* 0 for NO_ID and 1 for any other, along a new last axis. */
static const char *mask_of(struct onnx_builder *b, const char *ids) {
    const char *filled = onnx_op(b, "Not", onnx_op(b, "Equal", ids, onnx_float(b, NO_ID)));
    return onnx_op(b, "Unsqueeze", onnx_cast(b, filled, ONNX_FLOAT), onnx_ints(b, -1));
}

/* [N, 1, width] */
static const char *embed_column(struct onnx_builder *b, const struct node *node, const char *ids,
                                size_t first_row, const struct id_column *column) {
    const char *rows = gather_rows(b, node, ids, first_row, column->ids);
    if (column->slots == 1)
        return rows;
    const char *mask = mask_of(b, ids), *slots = onnx_ints(b, 1);
    const char *sum = onnx_op(b, "ReduceSum", onnx_op(b, "Mul", rows, mask), slots);
    return onnx_op(b, "Div", sum, onnx_op(b, "ReduceSum", mask, slots));
}

static const char *write_embedding(struct onnx_builder *b, const struct node *node,
                                   const char *const *x) {
    const struct field *field = node->inputs[0]->field;
    if (!field->columns) {
        const char *rows = gather_rows(b, node, x[0], 0, node->vocabulary);
        return onnx_op(b, "Mul", rows, mask_of(b, x[0]));
    }
    const char **parts = memory_new(field->column_count, sizeof *parts);
    size_t count = 0, row = 0;
    for (size_t i = 0, slot = 0; i < field->column_count; slot += field->columns[i++].slots) {
        const struct id_column *column = &field->columns[i];
        if (!embedding_selects(node, column))
            continue;
        const char *ids = onnx_slice(b, x[0], slot, column->slots);
        parts[count++] = embed_column(b, node, ids, row, column);
        row += column->ids;
    }
    const char *y = onnx_reshape(b, onnx_concat(b, parts, count), &node->shape);
    free(parts);
    return y;
}

static const char *write_activation(struct onnx_builder *b, const struct node *node,
                                    const char *const *x) {
    const struct layer_type *type = node->type;
    return onnx_op(b,
                   type == &relu_layer   ? "Relu"
                   : type == &tanh_layer ? "Tanh"
                                         : "Sigmoid",
                   x[0]);
}

static const char *write_silu(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    (void)node;
    return onnx_op(b, "Mul", x[0], onnx_op(b, "Sigmoid", x[0]));
}

/* (1 + tanh(u)) / 2 is sigmoid(2u). The operator Gelu would take a newer operator set. */
static const char *write_gelu(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    (void)node;
    const char *cubic =
        fold(b, "Mul", ONNX_LIST(const char *, onnx_float(b, 0.044715), x[0], x[0], x[0]));
    const char *twice_u =
        onnx_op(b, "Mul", onnx_op(b, "Add", x[0], cubic), onnx_float(b, 2 * sqrt(2 / M_PI)));
    return onnx_op(b, "Mul", x[0], onnx_op(b, "Sigmoid", twice_u));
}

static const char *write_rescale(struct onnx_builder *b, const struct node *node,
                                 const char *const *x) {
    const struct field *labels = node->state;
    const char *scaled = onnx_op(b, "Mul", x[0], onnx_float(b, labels->spread));
    return onnx_op(b, "Add", scaled, onnx_float(b, labels->center));
}

static const struct {
    const struct layer_type *type;
    onnx_layer_writer *write;
} writers[] = {
    {&dense_layer, write_dense},
    {&conv2d_layer, write_conv2d},
    {&max_pool_layer, write_max_pool},
    {&avg_pool_layer, write_avg_pool},
    {&global_max_pool_layer, write_global_pool},
    {&global_avg_pool_layer, write_global_pool},
    {&flatten_layer, write_reshape},
    {&batch_norm_layer, write_batch_norm},
    {&layer_norm_layer, write_layer_norm},
    {&dropout_layer, write_nothing},
    {&add_layer, write_add},
    {&concat_layer, write_concat},
    {&relu_layer, write_activation},
    {&gelu_layer, write_gelu},
    {&silu_layer, write_silu},
    {&tanh_layer, write_activation},
    {&sigmoid_layer, write_activation},
    {&embedding_layer, write_embedding},
    {&patch_embedding_layer, onnx_write_patch_embedding},
    {&position_embedding_layer, onnx_write_position_embedding},
    {&attention_core_layer, onnx_write_attention_core},
    {&sequence_mean_layer, onnx_write_sequence_mean},
    {&attention_layer, write_nothing},
    {&transformer_block_layer, write_nothing},
    {&repeat_layer, write_nothing},
    {&unembedding_layer, write_unembedding},
    {&multiply_layer, write_multiply},
    {&dot_layer, write_dot},
    {&rescale_layer, write_rescale},
};

onnx_layer_writer *onnx_writer_of(const struct layer_type *type) {
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        if (writers[i].type == type)
            return writers[i].write;
    return NULL;
}
