/* Pools over images and over sequences. */
#include "engine/cuda/operator.h"
#include "nn/layers/states.h"
#include "nn/layers/window.h"

struct device_window operator_window(const struct node *node, const struct operator_call *call) {
    const struct window *w = &((const struct sliding *)node->state)->window;
    return (struct device_window){
        .images = call->rows,
        .in_h = w->in_h,
        .in_w = w->in_w,
        .channels = w->channels,
        .out_h = w->out_h,
        .out_w = w->out_w,
        .size_h = w->size_h,
        .size_w = w->size_w,
        .stride_h = w->stride_h,
        .stride_w = w->stride_w,
        .pad_top = w->pad_top,
        .pad_left = w->pad_left,
    };
}

/* A word for each value of y. */
static struct operator_room room(const struct node *node, const struct operator_call *call) {
    return (struct operator_room){.saved = operator_count(node, call) * sizeof(uint32_t)};
}

static struct device_pool pool_of(const struct node *node, const struct operator_call *call) {
    const bool takes_max = node->type == &max_pool_layer || node->type == &global_max_pool_layer;
    return (struct device_pool){operator_window(node, call), takes_max ? call->saved : NULL};
}

static void pool_forward(const struct node *node, const struct operator_call *call) {
    call->gpu->pool(call->device, call->y, call->x[0], pool_of(node, call));
}

static void pool_backward(const struct node *node, const struct operator_call *call) {
    call->gpu->pool_backward(call->device, call->dx[0], call->dy, pool_of(node, call));
}

const struct device_operator pool_operator = {
    .room = room,
    .forward = pool_forward,
    .backward = pool_backward,
};

static struct device_sequence_pool sequence_pool_of(const struct node *node,
                                                    const struct operator_call *call) {
    return (struct device_sequence_pool){
        .pooling = node->type == &sequence_mean_layer  ? DEVICE_POOL_MEAN
                   : node->type == &sequence_max_layer ? DEVICE_POOL_MAX
                                                       : DEVICE_POOL_FIRST,
        .sequences = operator_sequences(node, call),
        .width = operator_width(node),
        .skip = ((const struct sequence_pool *)node->state)->skip,
        .saved = call->saved,
    };
}

static void sequence_forward(const struct node *node, const struct operator_call *call) {
    call->gpu->pool_sequences(call->device, call->y, call->x[0], sequence_pool_of(node, call));
}

static void sequence_backward(const struct node *node, const struct operator_call *call) {
    call->gpu->pool_sequences_backward(call->device, call->dx[0], call->dy,
                                       sequence_pool_of(node, call));
}

const struct device_operator sequence_pool_operator = {
    .room = room,
    .forward = sequence_forward,
    .backward = sequence_backward,
};
