/* Zeroes a random share of the values in training, and scales up the rest to keep their mean.
 *
 * The mask follows from the step's stream, the layer's name and the position in the batch, so the
 * backward pass draws it again and nothing is stored. */
#include <string.h>
#include <xxhash.h>

#include "nn/layer.h"
#include "nn/layers/states.h"

static const struct key keys[] = {
    {"rate", KEY_NUMBER, offsetof(struct dropout, rate), "the share of values that are zeroed",
     .required = true, .min = 0, .max = 1},
    {0},
};

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)params;
    struct dropout *dropout = node->state;
    if ((float)dropout->rate == 1)
        return fail_key(error, node->path.text, "rate", "must be below 1, or nothing is left");
    dropout->name_hash = XXH64(node->name, strlen(node->name), 0);
    node->shape = node->inputs[0]->shape;
    return true;
}

static bool varies(const struct node *node) {
    return ((const struct dropout *)node->state)->rate > 0;
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    const struct dropout *dropout = node->state;
    schedule->flops = 10.0 * (double)node_size(node);
    schedule->is_view = dropout->rate == 0;
    schedule->view_in_evaluation = true;
}

static void drop(float *out, const float *in, const struct node *node, const struct call *call) {
    const struct dropout *dropout = node->state;
    const size_t width = shape_last(&node->shape), length = call->packing.length;
    for (size_t i = 0, count; i < call->positions; i += count) {
        const size_t place = call_place(call, i);
        count = call_run(call, i);
        call->kernels->dropout(out + i * width, in + i * width, place % length * width,
                               count * width, (float)dropout->rate,
                               dropout_key(dropout, call->batch, place / length));
    }
}

static void forward(const struct node *node, const struct call *call) {
    drop(call->y, call->x[0], node, call);
}

static void backward(const struct node *node, const struct call *call) {
    drop(call->dx[0], call->dy, node, call);
}

const struct layer_type dropout_layer = {
    .name = "dropout",
    .keys = keys,
    .state_size = sizeof(struct dropout),
    .build = build,
    .varies = varies,
    .write_onnx = layer_write_identity,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
