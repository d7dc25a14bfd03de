/* (x - mean) / deviation, with a given mean and deviation for each of a few channels, or one for
 * all. */
#include "nn/layer.h"
#include "nn/layers/states.h"

static const struct key keys[] = {
    {"mean", KEY_LIST, offsetof(struct standardize, mean_list),
     "what is subtracted from each channel", .required = true, .min = 1,
     .max = STANDARDIZE_CHANNELS_MAX},
    {"deviation", KEY_LIST, offsetof(struct standardize, deviation_list),
     "what each channel is then divided by", .required = true, .min = 1,
     .max = STANDARDIZE_CHANNELS_MAX},
    {0},
};

static bool read_channels(double *values, const struct node *node, const char *name, json_t *list,
                          double least, struct error *error) {
    const struct key item = {.type = KEY_NUMBER, .min = least, .max = 1e30};
    const size_t channels = ((const struct standardize *)node->state)->channels;
    if (json_array_size(list) != channels)
        return fail_key(error, node->path.text, name, "has %zu values, for %zu channels",
                        json_array_size(list), channels);
    for (size_t c = 0; c < channels; c++)
        if (!keys_read_value(json_array_get(list, c),
                             key_path("%s.%s[%zu]", node->path.text, name, c).text, &item,
                             &values[c], error))
            return false;
    return true;
}

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)params;
    struct standardize *layer = node->state;
    double means[STANDARDIZE_CHANNELS_MAX] = {0}, deviations[STANDARDIZE_CHANNELS_MAX] = {0};
    node->shape = node->inputs[0]->shape;
    layer->channels = json_array_size(layer->mean_list) == 1 ? 1 : shape_last(&node->shape);
    if (!read_channels(means, node, "mean", layer->mean_list, -1e30, error) ||
        !read_channels(deviations, node, "deviation", layer->deviation_list, 1e-30, error))
        return false;
    for (size_t c = 0; c < layer->channels; c++) {
        layer->means[c] = (float)means[c];
        layer->factors[c] = (float)(1 / deviations[c]);
    }
    return true;
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    schedule->flops = 2.0 * (double)node_size(node);
}

static void forward(const struct node *node, const struct call *call) {
    const struct standardize *layer = node->state;
    const size_t channels = layer->channels;
    for (size_t i = 0; i < call_size(call, node); i += channels)
        for (size_t c = 0; c < channels; c++)
            call->y[i + c] = (call->x[0][i + c] - layer->means[c]) * layer->factors[c];
}

static void backward(const struct node *node, const struct call *call) {
    const struct standardize *layer = node->state;
    const size_t channels = layer->channels;
    for (size_t i = 0; i < call_size(call, node); i += channels)
        for (size_t c = 0; c < channels; c++)
            call->dx[0][i + c] = call->dy[i + c] * layer->factors[c];
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const struct standardize *layer = node->state;
    const size_t channels = layer->channels;
    const char *centered =
        onnx_op(b, "Sub", x[0], onnx_vector(b, ONNX_FLOAT, layer->means, channels));
    return onnx_op(b, "Mul", centered, onnx_vector(b, ONNX_FLOAT, layer->factors, channels));
}

const struct layer_type standardize_layer = {
    .name = "standardize",
    .keys = keys,
    .state_size = sizeof(struct standardize),
    .build = build,
    .write_onnx = write_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
