/* The piecewise-linear encoding of a table's numbers (Gorishniy et al., 2022). Each number is cut
 * at some of its knots into segments, and gives a value for each: how far along that segment it is,
 * less a half. A dense layer after it can then learn any broken line of the number, and
 * neighbouring segments share what they learn. */
#include <stdlib.h>

#include "nn/layer.h"
#include "nn/layers/states.h"

static const struct key keys[] = {
    {"bins", KEY_SIZE, offsetof(struct piecewise_linear, bins), "the most segments of a number",
     .fallback = "16", .min = 1, .max = 1 << 16},
    {"scale", KEY_NUMBER, offsetof(struct piecewise_linear, scale),
     "how much a value changes along its segment", .fallback = "1.0", .max = 1e3, .positive = true},
    {0},
};

static size_t count_segments(const struct piecewise_linear *layer,
                             const struct number_column *column) {
    return column->knot_count ? size_min(column->knot_count - 1, layer->bins) : 0;
}

static void add_segments(struct piecewise_linear *layer, const struct number_column *column,
                         size_t first) {
    const size_t count = count_segments(layer, column), last = column->knot_count - 1;
    for (size_t i = 0; i < count; i++) {
        const float low = column->knots[i * last / count];
        const float high = column->knots[(i + 1) * last / count];
        layer->sources[first + i] = (int64_t)column->index;
        layer->middles[first + i] = low / 2 + high / 2;
        layer->slopes[first + i] = high - low > 1e-20F ? (float)layer->scale / (high - low) : 0;
    }
}

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)params;
    struct piecewise_linear *layer = node->state;
    const struct field *field = node->inputs[0]->field;
    size_t count = 0;
    for (size_t i = 0; field && i < field->number_count; i++)
        count += count_segments(layer, &field->numbers[i]);
    if (count == 0) {
        error_set_key(error, node->path.text, "inputs",
                      "must be a table's numbers with knots, and \"%s\" has none",
                      node->inputs[0]->name);
        return fail_hint(error, "set data.numbers to \"knots\"");
    }
    node->shape = (struct shape){1, {count}};
    layer->sources = memory_new(count, sizeof *layer->sources);
    layer->middles = memory_new(count, sizeof *layer->middles);
    layer->slopes = memory_new(count, sizeof *layer->slopes);
    for (size_t i = 0, first = 0; i < field->number_count; i++) {
        add_segments(layer, &field->numbers[i], first);
        first += count_segments(layer, &field->numbers[i]);
    }
    return true;
}

static void release(struct node *node) {
    struct piecewise_linear *layer = node->state;
    free(layer->sources);
    free(layer->middles);
    free(layer->slopes);
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    schedule->flops = 40.0 * (double)node_size(node);
}

static void forward(const struct node *node, const struct call *call) {
    const struct piecewise_linear *layer = node->state;
    const size_t inputs = node_size(node->inputs[0]), count = node_size(node);
    const float high = (float)layer->scale / 2, low = -high;
    for (size_t row = 0; row < call->rows; row++) {
        const float *x = call->x[0] + row * inputs;
        float *restrict y = call->y + row * count;
        for (size_t i = 0; i < count; i++) {
            const float along = (x[layer->sources[i]] - layer->middles[i]) * layer->slopes[i];
            const float above = along > low ? along : low;
            y[i] = above < high ? above : high;
        }
    }
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const struct piecewise_linear *layer = node->state;
    const size_t count = node_size(node);
    const char *y = onnx_op(b, "Gather", x[0], onnx_vector(b, ONNX_INT64, layer->sources, count));
    onnx_set_int(b, "axis", 1);
    y = onnx_op(b, "Sub", y, onnx_vector(b, ONNX_FLOAT, layer->middles, count));
    y = onnx_op(b, "Mul", y, onnx_vector(b, ONNX_FLOAT, layer->slopes, count));
    return onnx_op(b, "Clip", y, onnx_float(b, -layer->scale / 2), onnx_float(b, layer->scale / 2));
}

/* It reads only a field, which wants no gradient, so it has no backward pass. */
const struct layer_type piecewise_linear_layer = {
    .name = "piecewise_linear",
    .keys = keys,
    .state_size = sizeof(struct piecewise_linear),
    .build = build,
    .release = release,
    .write_onnx = write_onnx,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward},
};
