/* The layers that normalise each vector, or each channel over the batch. */
#include "engine/cuda/operator.h"
#include "nn/layers/states.h"

enum {
    SCALE,
    BIAS,
    MEAN,
    VARIANCE
};

static struct operator_room norm_room(const struct node *node, const struct operator_call *call) {
    (void)node;
    return (struct operator_room){.saved = call->positions * sizeof(struct device_moments)};
}

static struct device_norm norm_of(const struct node *node, const struct operator_call *call) {
    const enum device_norm_kind kind = node->type == &layer_norm_layer ? DEVICE_LAYER_NORM
                                       : node->type == &rms_norm_layer ? DEVICE_RMS_NORM
                                                                       : DEVICE_L2_NORM;
    return (struct device_norm){
        .kind = kind,
        .rows = call->positions,
        .columns = operator_width(node),
        .epsilon = kind == DEVICE_L2_NORM ? L2_NORM_LENGTH_MIN : (float)*(double *)node->state,
        .x = call->x[0],
        .scale = call->weights[SCALE],
        .bias = call->weights[BIAS],
        .moments = call->saved,
    };
}

static void norm_forward(const struct node *node, const struct operator_call *call) {
    call->gpu->norm(call->device, call->y, norm_of(node, call));
}

static void norm_backward(const struct node *node, const struct operator_call *call) {
    if (node_is_trained(node)) {
        call->gpu->use_stream(call->device, STREAM_VECTORS);
        call->gpu->norm_gradients(call->device, call->gradients[SCALE], call->gradients[BIAS],
                                  call->dy, norm_of(node, call));
        call->gpu->use_stream(call->device, STREAM_MAIN);
    }
    if (call->dx[0].data)
        call->gpu->norm_backward(call->device, call->dx[0], call->dy, norm_of(node, call));
}

const struct device_operator norm_operator = {
    .room = norm_room,
    .forward = norm_forward,
    .backward = norm_backward,
};

static struct operator_room batch_room(const struct node *node, const struct operator_call *call) {
    (void)call;
    return (struct operator_room){.saved = operator_width(node) * sizeof(struct device_channel)};
}

static struct device_batch_norm batch_norm_of(const struct node *node,
                                              const struct operator_call *call) {
    const struct batch_norm_state *layer = node->state;
    return (struct device_batch_norm){
        .rows = call->positions,
        .columns = layer->channels,
        .epsilon = (float)layer->epsilon,
        .x = call->x[0],
        .scale = call->weights[SCALE],
        .bias = call->weights[BIAS],
        .mean = call->weights[MEAN],
        .variance = call->weights[VARIANCE],
        .channels = call->saved,
        .of_batch = call->training && node_sum_count(node) > 0,
        .updates_mean = node->params[MEAN]->role == PARAM_STATISTIC,
        .updates_variance = node->params[VARIANCE]->role == PARAM_STATISTIC,
        .unbiased = layer->unbiased,
        .momentum = layer->momentum,
    };
}

static void batch_forward(const struct node *node, const struct operator_call *call) {
    call->gpu->batch_norm(call->device, call->y, batch_norm_of(node, call));
}

static void batch_backward(const struct node *node, const struct operator_call *call) {
    call->gpu->batch_norm_backward(call->device, call->dx[0], call->gradients[SCALE],
                                   call->gradients[BIAS], call->dy, batch_norm_of(node, call));
}

const struct device_operator batch_norm_operator = {
    .room = batch_room,
    .forward = batch_forward,
    .backward = batch_backward,
};
