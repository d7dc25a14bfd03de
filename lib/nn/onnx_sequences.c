/* Layers over sequences, in the standard operators. A runtime holds all of a head's scores. */
#include "nn/onnx_sequences.h"

#include <float.h>
#include <math.h>

#include "nn/layers/sequence.h"

const char *onnx_write_patch_embedding(struct onnx_builder *b, const struct node *node,
                                       const char *const *x) {
    const size_t *image = node->inputs[0]->shape.dims, *kernel = node->params[0]->shape.dims;
    const size_t side = kernel[0], line = side * kernel[2];
    const char *grid =
        onnx_reshape(b, x[0], &(struct shape){4, {image[0] / side, side, image[1] / side, line}});
    const char *list = onnx_reshape(b, onnx_transpose(b, grid, 0, 1, 3, 2, 4),
                                    &(struct shape){2, {node->shape.dims[0], side * line}});
    const char *matrix =
        onnx_op(b, "Reshape", onnx_weight(b, node->params[0]), onnx_ints(b, -1, kernel[3]));
    const char *y = onnx_op(b, "MatMul", list, matrix);
    return onnx_op(b, "Add", y, onnx_weight(b, node->params[1]));
}

const char *onnx_write_position_embedding(struct onnx_builder *b, const struct node *node,
                                          const char *const *x) {
    const char *table = onnx_weight(b, node->params[0]), *zero = onnx_ints(b, 0);
    return onnx_op(b, "Add", x[0],
                   onnx_op(b, "Slice", table, zero, onnx_ints(b, node->shape.dims[0])));
}

/* Whether each id is not padding, with new axes of one element. */
static const char *is_filled(struct onnx_builder *b, const char *ids, const char *axes) {
    return onnx_op(b, "Unsqueeze", onnx_op(b, "GreaterOrEqual", ids, onnx_float(b, 0)), axes);
}

/* Whether a query sees a key, in a shape that spreads to [N, heads, queries, keys]; or NULL. */
static const char *visibility(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const struct attention_settings *settings = node->state;
    const char *filled = settings->mask_padding ? is_filled(b, x[1], onnx_ints(b, 1, 2)) : NULL;
    if (!settings->causal)
        return filled;
    const char *zero = onnx_int(b, 0), *one = onnx_int(b, 1);
    const char *keys = onnx_op(b, "Range", zero, onnx_int(b, (int64_t)node->shape.dims[0]), one);
    const char *past =
        onnx_op(b, "LessOrEqual", keys, onnx_op(b, "Unsqueeze", keys, onnx_ints(b, 1)));
    return filled ? onnx_op(b, "And", filled, past) : past;
}

const char *onnx_write_attention_core(struct onnx_builder *b, const struct node *node,
                                      const char *const *x) {
    const struct attention_settings *settings = node->state;
    const size_t width = node->shape.dims[1], depth = width / settings->heads;
    const struct shape by_head = {3, {node->shape.dims[0], settings->heads, depth}};
    const char *parts[ATTENTION_PARTS];
    for (size_t i = 0; i < ATTENTION_PARTS; i++) {
        const char *part = onnx_reshape(b, onnx_slice(b, x[0], i * width, width), &by_head);
        parts[i] = i == ATTENTION_KEY ? onnx_transpose(b, part, 0, 2, 3, 1)
                                      : onnx_transpose(b, part, 0, 2, 1, 3);
    }
    const char *scores = onnx_op(b, "MatMul", parts[ATTENTION_QUERY], parts[ATTENTION_KEY]);
    scores = onnx_op(b, "Mul", scores, onnx_float(b, 1 / sqrt((double)depth)));
    const char *visible = visibility(b, node, x);
    if (visible)
        scores = onnx_op(b, "Where", visible, scores, onnx_float(b, -FLT_MAX));
    const char *weights = onnx_op(b, "Softmax", scores);
    if (settings->mask_padding) /* a query that sees no key would weigh them all alike */
        weights = onnx_op(b, "Where", visible, weights, onnx_float(b, 0));
    const char *y = onnx_op(b, "MatMul", weights, parts[ATTENTION_VALUE]);
    return onnx_reshape(b, onnx_transpose(b, y, 0, 2, 1, 3), &node->shape);
}

const char *onnx_write_sequence_mean(struct onnx_builder *b, const struct node *node,
                                     const char *const *x) {
    const char *positions = onnx_ints(b, 1);
    if (node->input_count == 1)
        return onnx_reshape(b, onnx_op(b, "ReduceMean", x[0], positions), &node->shape);
    const char *mask = onnx_cast(b, is_filled(b, x[1], onnx_ints(b, 2)), ONNX_FLOAT);
    const char *sum = onnx_op(b, "ReduceSum", onnx_op(b, "Mul", x[0], mask), positions);
    const char *count = onnx_op(b, "ReduceSum", mask, positions);
    const char *mean = onnx_op(b, "Div", sum, onnx_op(b, "Max", count, onnx_float(b, 1)));
    return onnx_reshape(b, mean, &node->shape);
}
