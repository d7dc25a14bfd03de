/* Several layers' outputs side by side along the last axis. */
#include <string.h>

#include "base/memory.h"
#include "nn/layer.h"

/* A scalar counts as a vector of one. */
static struct shape with_last(struct shape shape, size_t last) {
    shape.rank = size_max(shape.rank, 1);
    shape.dims[shape.rank - 1] = last;
    return shape;
}

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)params;
    const struct node *first = node->inputs[0];
    size_t width = 0;
    for (size_t i = 0; i < node->input_count; i++)
        width += shape_last(&node->inputs[i]->shape);
    node->shape = with_last(first->shape, width);
    for (size_t i = 1; i < node->input_count; i++) {
        const struct node *other = node->inputs[i];
        struct shape widened = with_last(other->shape, width);
        if (!shape_equal(&widened, &node->shape))
            return fail_key(error, node->path.text, "inputs",
                            "concat needs inputs that differ only in their last dimension, but "
                            "\"%s\" gives %s and \"%s\" gives %s",
                            first->name, shape_text(&first->shape).text, other->name,
                            shape_text(&other->shape).text);
    }
    return true;
}

static void forward(const struct node *node, const struct call *call) {
    size_t total = shape_last(&node->shape), positions = call->positions;
    for (size_t i = 0, start = 0; i < node->input_count; i++) {
        size_t width = shape_last(&node->inputs[i]->shape);
        for (size_t p = 0; p < positions; p++)
            memcpy(call->y + p * total + start, call->x[i] + p * width, width * sizeof(float));
        start += width;
    }
}

static void backward(const struct node *node, const struct call *call) {
    size_t total = shape_last(&node->shape), positions = call->positions;
    for (size_t i = 0, start = 0; i < node->input_count; i++) {
        size_t width = shape_last(&node->inputs[i]->shape);
        for (size_t p = 0; call->dx[i] && p < positions; p++)
            memcpy(call->dx[i] + p * width, call->dy + p * total + start, width * sizeof(float));
        start += width;
    }
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    return onnx_concat(b, x, node->input_count);
}

const struct layer_type concat_layer = {
    .name = "concat",
    .min_inputs = 2,
    .max_inputs = INPUTS_MAX,
    .build = build,
    .write_onnx = write_onnx,
    .cpu.by_position = true,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
