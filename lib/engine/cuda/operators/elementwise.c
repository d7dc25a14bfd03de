/* The layers that treat each value, or each position, by itself. */
#include <assert.h>
#include <string.h>

#include "engine/cuda/operator.h"
#include "nn/layers/states.h"

/* Activations */

static enum device_activation activation_of(const struct node *node) {
    static const enum device_activation smooth[] = {
        [ACTIVATION_GELU] = DEVICE_GELU,       [ACTIVATION_GELU_ERF] = DEVICE_GELU_ERF,
        [ACTIVATION_SILU] = DEVICE_SILU,       [ACTIVATION_TANH] = DEVICE_TANH,
        [ACTIVATION_SIGMOID] = DEVICE_SIGMOID,
    };
    return node->type == &relu_layer ? DEVICE_RELU : smooth[*(enum activation *)node->state];
}

static void activation_forward(const struct node *node, const struct operator_call *call) {
    call->gpu->activate(call->device, call->y, call->x[0], activation_of(node),
                        operator_count(node, call));
}

static void activation_backward(const struct node *node, const struct operator_call *call) {
    call->gpu->activate_backward(call->device, call->dx[0], call->dy, call->x[0],
                                 activation_of(node), operator_count(node, call));
}

const struct device_operator activation_operator = {
    .forward = activation_forward,
    .backward = activation_backward,
};

/* Dropout, with the CPU's masks. In evaluation its rate is 0. */

static struct operator_room dropout_room(const struct node *node,
                                         const struct operator_call *call) {
    (void)node;
    return (struct operator_room){.staged = call->rows * sizeof(uint64_t)};
}

static void dropout_stage(const struct node *node, const struct operator_call *call,
                          const struct batch *batch) {
    uint64_t *keys = call->staged;
    for (size_t row = 0; row < call->rows; row++)
        keys[row] = dropout_key(node->state, batch, row);
}

static void drop(const struct node *node, const struct operator_call *call, struct device_array out,
                 struct device_array in) {
    const float rate = call->training ? (float)((const struct dropout *)node->state)->rate : 0;
    call->gpu->dropout(call->device, out, in, call->staged, rate, call->rows,
                       operator_count(node, call) / call->rows);
}

static void dropout_forward(const struct node *node, const struct operator_call *call) {
    drop(node, call, call->y, call->x[0]);
}

static void dropout_backward(const struct node *node, const struct operator_call *call) {
    drop(node, call, call->dx[0], call->dy);
}

const struct device_operator dropout_operator = {
    .room = dropout_room,
    .stage = dropout_stage,
    .forward = dropout_forward,
    .backward = dropout_backward,
};

/* Sums and products of layers */

static struct device_broadcast whole(struct device_array array, size_t count) {
    return (struct device_broadcast){array, 1, count};
}

static void add_forward(const struct node *node, const struct operator_call *call) {
    const size_t count = operator_count(node, call);
    for (size_t i = 1; i < node->input_count; i++)
        call->gpu->add(call->device, call->y, i == 1 ? call->x[0] : call->y,
                       whole(call->x[i], count), count);
}

static void add_backward(const struct node *node, const struct operator_call *call) {
    for (size_t i = 0; i < node->input_count; i++)
        operator_copy(call, call->dx[i], call->dy, operator_count(node, call));
}

const struct device_operator add_operator = {.forward = add_forward, .backward = add_backward};

static void multiply_forward(const struct node *node, const struct operator_call *call) {
    const size_t count = operator_count(node, call);
    call->gpu->multiply(call->device, call->y, call->x[0], whole(call->x[1], count), count);
}

/* A value of a dot's dy serves a whole vector of its inputs. */
static void multiply_backward(const struct node *node, const struct operator_call *call) {
    const size_t count = operator_count(node, call);
    const size_t repeat = operator_width(node->inputs[0]) / operator_width(node);
    for (size_t i = 0; i < 2; i++)
        if (call->dx[i].data)
            call->gpu->multiply(call->device, call->dx[i], call->x[1 - i],
                                (struct device_broadcast){call->dy, repeat, count}, count * repeat);
}

const struct device_operator multiply_operator = {
    .forward = multiply_forward,
    .backward = multiply_backward,
};

static void dot_forward(const struct node *node, const struct operator_call *call) {
    call->gpu->dot_rows(call->device, call->y, call->x[0], call->x[1], call->positions,
                        operator_width(node->inputs[0]));
}

const struct device_operator dot_operator = {.forward = dot_forward, .backward = multiply_backward};

static void scale(const struct node *node, const struct operator_call *call,
                  struct device_array out, struct device_array in) {
    call->gpu->multiply(call->device, out, in, whole(call->weights[0], operator_width(node)),
                        operator_count(node, call));
}

static void scale_forward(const struct node *node, const struct operator_call *call) {
    scale(node, call, call->y, call->x[0]);
}

static void scale_backward(const struct node *node, const struct operator_call *call) {
    const size_t width = operator_width(node);
    operator_sum_rows(call, call->gradients[0], (struct device_matrix){call->dy, width}, call->x[0],
                      call->positions, width);
    if (call->dx[0].data)
        scale(node, call, call->dx[0], call->dy);
}

const struct device_operator scale_operator = {
    .forward = scale_forward,
    .backward = scale_backward,
};

static void concat_forward(const struct node *node, const struct operator_call *call) {
    for (size_t i = 0, start = 0; i < node->input_count; i++) {
        const size_t width = operator_width(node->inputs[i]);
        const struct device_matrix part = {device_array_at(call->y, start), operator_width(node)};
        call->gpu->assign(call->device, part, (struct device_matrix){call->x[i], width},
                          call->positions, width);
        start += width;
    }
}

static void concat_backward(const struct node *node, const struct operator_call *call) {
    for (size_t i = 0, start = 0; i < node->input_count; i++) {
        const size_t width = operator_width(node->inputs[i]);
        const struct device_matrix part = {device_array_at(call->dy, start), operator_width(node)};
        if (call->dx[i].data)
            call->gpu->assign(call->device, (struct device_matrix){call->dx[i], width}, part,
                              call->positions, width);
        start += width;
    }
}

const struct device_operator concat_operator = {
    .forward = concat_forward,
    .backward = concat_backward,
};

/* Fixed functions: standardize, rescale and piecewise_linear */

static_assert((int)STANDARDIZE_CHANNELS_MAX == (int)DEVICE_CHANNELS_MAX, "they are copied whole");

static struct device_affine affine_of(const struct node *node) {
    if (node->type == &rescale_layer) {
        const struct field *labels = node->state;
        return (struct device_affine){1, .factors = {labels->spread}, .shift = labels->center};
    }
    const struct standardize *layer = node->state;
    struct device_affine affine = {layer->channels};
    memcpy(affine.means, layer->means, sizeof affine.means);
    memcpy(affine.factors, layer->factors, sizeof affine.factors);
    return affine;
}

static void affine_forward(const struct node *node, const struct operator_call *call) {
    call->gpu->affine(call->device, call->y, call->x[0], affine_of(node),
                      operator_count(node, call));
}

static void affine_backward(const struct node *node, const struct operator_call *call) {
    struct device_affine slopes = affine_of(node);
    memset(slopes.means, 0, sizeof slopes.means);
    slopes.shift = 0;
    call->gpu->affine(call->device, call->dx[0], call->dy, slopes, operator_count(node, call));
}

const struct device_operator affine_operator = {
    .forward = affine_forward,
    .backward = affine_backward,
};

static struct operator_room segments_room(const struct node *node,
                                          const struct operator_call *call) {
    (void)call;
    return (struct operator_room){.staged = node_size(node) * sizeof(struct device_segment)};
}

static void segments_stage(const struct node *node, const struct operator_call *call,
                           const struct batch *batch) {
    (void)batch;
    const struct piecewise_linear *layer = node->state;
    struct device_segment *segments = call->staged;
    for (size_t i = 0; i < node_size(node); i++)
        segments[i] = (struct device_segment){layer->sources[i], layer->middles[i],
                                              layer->slopes[i], (float)layer->scale / 2};
}

static void segments_forward(const struct node *node, const struct operator_call *call) {
    call->gpu->piecewise_linear(call->device, call->y,
                                (struct device_matrix){call->x[0], node_size(node->inputs[0])},
                                call->staged, call->rows, node_size(node));
}

const struct device_operator piecewise_linear_operator = {
    .room = segments_room,
    .stage = segments_stage,
    .forward = segments_forward,
};
