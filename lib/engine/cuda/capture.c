/* Capturing a batch's pass as a graph, by calling each node's operator with its arrays. */
#include <stdlib.h>

#include "engine/cuda/cuda.h"

struct capture {
    struct cuda_network *cuda;
    struct batch_shape shape;
    /* Whether a gradient has been written, so that the next writer adds to it. */
    bool *node_is_written, *param_is_written;
};

static size_t index_of(const struct device_plan *plan, const struct device_node *node) {
    return (size_t)(node - plan->nodes);
}

static struct device_array staged_numbers(const struct staging *staging, size_t field) {
    return (struct device_array){staging->device + staging->numbers[field]};
}

/* A field that products read in bfloat16 stays exact for its other readers. */
static struct device_array x_of(const struct cuda_network *cuda, const struct node *node,
                                size_t index) {
    const struct device_plan *plan = &cuda->plan;
    const struct device_node *input = device_plan_input(plan, node, index)->owner;
    const bool is_narrowed = input->y.data && plan->nodes[node->index].op->multiplies;
    return input->op || is_narrowed ? input->y
                                    : staged_numbers(&cuda->staging, index_of(plan, input));
}

static struct operator_call call_of(const struct capture *capture, const struct node *node) {
    const struct cuda_network *cuda = capture->cuda;
    const struct device_node *own = &cuda->plan.nodes[node->index];
    struct operator_call call = device_plan_call(&cuda->plan, node, capture->shape);
    call.gpu = cuda->gpu;
    call.device = cuda->device;
    for (size_t i = 0; i < node->input_count; i++)
        call.x[i] = x_of(cuda, node, i);
    call.y = own->y;
    call.dy = own->dy;
    for (size_t i = 0; i < node->param_count; i++) {
        call.weights[i] = device_weights_of(&cuda->weights, node->params[i], call.training, false);
        call.operands[i] = device_weights_of(&cuda->weights, node->params[i], call.training, true);
    }
    call.ids = staging_ids(&cuda->staging, cuda->staging.device, node);
    call.staged = cuda->staging.device + cuda->staging.of_nodes[node->index];
    call.scratch = cuda->plan.scratch;
    call.saved = own->saved;
    call.results = cuda->results;
    call.outputs = cuda->outputs;
    return call;
}

/* The first to claim a gradient overwrites it, so claims come in the order of the kernels. */
static struct device_array claim_gradient(struct device_array gradient, bool *is_written) {
    gradient.adds = *is_written;
    *is_written = true;
    return gradient;
}

static void claim_input_gradients(struct operator_call *call, const struct capture *capture,
                                  const struct node *node) {
    const struct device_plan *plan = &capture->cuda->plan;
    for (size_t i = 0; i < node->input_count; i++) {
        const struct device_node *input = device_plan_input(plan, node, i)->owner;
        call->dx[i] = claim_gradient(input->dy, &capture->node_is_written[index_of(plan, input)]);
    }
}

static void claim_param_gradients(struct operator_call *call, const struct capture *capture,
                                  const struct node *node) {
    const struct device_weights *weights = &capture->cuda->weights;
    for (size_t i = 0; i < node->param_count; i++) {
        const size_t index = node->params[i]->index;
        if (node->params[i]->role != PARAM_TRAINED)
            continue;
        const struct device_array gradient = {weights->gradients + weights->places[index]};
        call->gradients[i] = claim_gradient(gradient, &capture->param_is_written[index]);
        call->gradients[i].adds |= capture->shape.accumulates;
        if (weights->mark_places[index])
            call->marks = weights->gradients + weights->mark_places[index];
    }
}

static void fetch_batch(const struct capture *capture) {
    const struct cuda_network *cuda = capture->cuda;
    const struct staging *staging = &cuda->staging;
    cuda->gpu->fetch(cuda->device, staging->device, staging->host, staging->used_bytes);
    for (size_t i = 0; i < FIELD_COUNT; i++)
        if (cuda->plan.nodes[i].y.data)
            cuda->gpu->assign(cuda->device, (struct device_matrix){cuda->plan.nodes[i].y},
                              (struct device_matrix){staged_numbers(staging, i)}, 1,
                              capture->shape.rows * node_size(cuda->plan.graph->nodes[i]));
}

static void capture_forward(const struct capture *capture) {
    const struct cuda_network *cuda = capture->cuda;
    const struct graph *graph = cuda->plan.graph;
    fetch_batch(capture);
    for (size_t i = FIELD_COUNT; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        if (!cuda->plan.nodes[i].op)
            continue;
        struct operator_call call = call_of(capture, node);
        if (node == graph->loss && call.training)
            claim_input_gradients(&call, capture, node);
        cuda->plan.nodes[i].op->forward(node, &call);
    }
}

static void update(const struct cuda_network *cuda) {
    const void *steps = cuda->staging.device;
    cuda->gpu->update(cuda->device, device_weights_update(&cuda->weights, steps));
}

/* Where a step is one pass of one worker, this ends with the update. */
static void capture_backward(const struct capture *capture) {
    const struct cuda_network *cuda = capture->cuda;
    const struct graph *graph = cuda->plan.graph;
    for (size_t i = graph->loss->index; i-- > FIELD_COUNT;) {
        const struct device_node *own = &cuda->plan.nodes[i];
        if (!own->op || !own->wants_gradient)
            continue;
        struct operator_call call = call_of(capture, graph->nodes[i]);
        claim_input_gradients(&call, capture, graph->nodes[i]);
        claim_param_gradients(&call, capture, graph->nodes[i]);
        own->op->backward(graph->nodes[i], &call);
    }
    cuda->gpu->join_streams(cuda->device);
    if (partition_is_whole(&cuda->network.plan.partition))
        update(cuda);
}

static bool is_same_shape(struct batch_shape a, struct batch_shape b) {
    return a.rows == b.rows && a.length == b.length && a.training == b.training &&
           a.accumulates == b.accumulates;
}

struct device_graph *cuda_capture_pass(struct cuda_network *cuda, struct batch_shape shape) {
    for (size_t i = 0; i < cuda->pass_count; i++)
        if (is_same_shape(cuda->passes[i].shape, shape))
            return cuda->passes[i].graph;

    const struct graph *graph = cuda->plan.graph;
    bool *is_written = memory_new(graph->node_count + graph->params.count, sizeof(bool));
    const struct capture capture = {cuda, shape, is_written, is_written + graph->node_count};
    cuda->gpu->begin_graph(cuda->device);
    capture_forward(&capture);
    cuda->gpu->mark(cuda->device);
    if (shape.training)
        capture_backward(&capture);
    const struct captured_pass pass = {shape, cuda->gpu->end_graph(cuda->device)};
    free(is_written);
    cuda->passes = memory_grow(cuda->passes, cuda->pass_count, sizeof pass);
    cuda->passes[cuda->pass_count++] = pass;
    return pass.graph;
}

struct device_graph *cuda_capture_update(struct cuda_network *cuda) {
    if (!cuda->update) {
        cuda->gpu->begin_graph(cuda->device);
        update(cuda);
        cuda->update = cuda->gpu->end_graph(cuda->device);
    }
    return cuda->update;
}
