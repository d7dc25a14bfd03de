/* The layers that take vectors from a table: by id, by position, and a class token. */
#include "engine/cuda/operator.h"
#include "nn/layers/embedding.h"
#include "nn/layers/states.h"

/* The host lists an embedding's terms twice: by bag for the forward pass, and sorted by the table's
 * row for the backward one. Each row's gradient is then a sum in batch order, without atomics. */
struct staged_terms {
    uint32_t count;
    struct device_term items[]; /* room for the most that there can be, in each order */
};

static size_t count_bags(const struct node *node, const struct operator_call *call) {
    return operator_count(node, call) / shape_last(&node->params[0]->shape);
}

/* A sequence that is trimmed has fewer cells than the layer allows for. */
static size_t most_terms(const struct node *node, const struct operator_call *call) {
    return node->vocabulary ? call->positions : call->rows * embedding_cells(node);
}

static bool stages_both_orders(const struct node *node, const struct operator_call *call) {
    return call->training && node_is_trained(node);
}

/* The host's scratch has a list of terms, a spare one for sorting, and then the layer's own. */
static struct operator_room room(const struct node *node, const struct operator_call *call) {
    const size_t most = most_terms(node, call), orders = 1 + stages_both_orders(node, call);
    return (struct operator_room){
        .staged = sizeof(struct staged_terms) + orders * most * sizeof(struct device_term),
        .host_scratch = 2 * most * sizeof(struct row_term) + embedding_scratch_bytes(node),
        .largest = size_mul(most, shape_last(&node->params[0]->shape)),
    };
}

static void copy_terms(struct device_term *to, const struct row_term *from, size_t count) {
    for (size_t i = 0; i < count; i++)
        to[i] = (struct device_term){from[i].from, from[i].to, from[i].factor};
}

static void stage(const struct node *node, const struct operator_call *call,
                  const struct batch *batch) {
    const size_t most = most_terms(node, call), bags = count_bags(node, call) / call->rows;
    struct row_term *terms = call->scratch, *spare = terms + most, *end = terms;
    for (size_t row = 0; row < call->rows; row++)
        end = embedding_list_terms(end, node, batch, call->training, row,
                                   call->ids + row * node_size(node->inputs[0]), row * bags,
                                   spare + most);
    struct staged_terms *staged = call->staged;
    const size_t count = staged->count = end - terms;
    copy_terms(staged->items, terms, count);
    if (!stages_both_orders(node, call))
        return;
    for (struct row_term *term = terms; term < end; term++)
        *term = (struct row_term){term->to, term->from, term->factor};
    copy_terms(staged->items + most,
               row_terms_sort(terms, spare, count, 0, node->params[0]->shape.dims[0]), count);
}

static struct device_terms terms_of(const struct node *node, const struct operator_call *call,
                                    size_t order) {
    const struct staged_terms *staged = call->staged;
    const size_t most = most_terms(node, call);
    return (struct device_terms){staged->items + order * most, &staged->count, most,
                                 shape_last(&node->params[0]->shape), order ? call->marks : NULL};
}

static void forward(const struct node *node, const struct operator_call *call) {
    call->gpu->sum_terms(call->device, operator_clear(call, call->y, operator_count(node, call)),
                         call->weights[0], terms_of(node, call, 0));
}

/* It shares the stream of the unembedding that may be tied to it. */
static void backward(const struct node *node, const struct operator_call *call) {
    const struct param *table = node->params[0];
    call->gpu->use_stream(call->device, STREAM_MATRICES);
    if (call->marks)
        operator_clear(call, (struct device_array){call->marks, .adds = call->gradients->adds},
                       table->shape.dims[0]);
    call->gpu->sum_terms(call->device, operator_clear(call, call->gradients[0], table->size),
                         call->dy, terms_of(node, call, 1));
    call->gpu->use_stream(call->device, STREAM_MAIN);
}

const struct device_operator embedding_operator = {
    .room = room,
    .stage = stage,
    .forward = forward,
    .backward = backward,
};

static struct device_array first_position(const struct node *node, struct device_array table) {
    const struct position_embedding *layer = node->state;
    return device_array_at(table, layer->offset * operator_width(node));
}

static void position_forward(const struct node *node, const struct operator_call *call) {
    const size_t count = operator_count(node, call);
    const struct device_broadcast table = {first_position(node, call->weights[0]), 1,
                                           count / call->rows};
    call->gpu->add(call->device, call->y, call->x[0], table, count);
}

static void position_backward(const struct node *node, const struct operator_call *call) {
    const size_t count = operator_count(node, call), size = count / call->rows;
    if (call->gradients[0].data) {
        const struct device_array gradient =
            operator_clear(call, call->gradients[0], node->params[0]->size);
        operator_sum_rows(call, first_position(node, gradient),
                          (struct device_matrix){call->dy, size}, (struct device_array){0},
                          call->rows, size);
    }
    operator_copy(call, call->dx[0], call->dy, count);
}

const struct device_operator position_embedding_operator = {
    .forward = position_forward,
    .backward = position_backward,
};

/* The positions after the token, with a row for each example. */
static struct device_matrix after_token(const struct node *node, struct device_array y) {
    return (struct device_matrix){device_array_at(y, operator_width(node)), node_size(node)};
}

static void token_forward(const struct node *node, const struct operator_call *call) {
    const size_t size = node_size(node->inputs[0]);
    call->gpu->assign(call->device, (struct device_matrix){call->y, node_size(node)},
                      (struct device_matrix){call->weights[0]}, call->rows, operator_width(node));
    call->gpu->assign(call->device, after_token(node, call->y),
                      (struct device_matrix){call->x[0], size}, call->rows, size);
}

static void token_backward(const struct node *node, const struct operator_call *call) {
    const size_t size = node_size(node->inputs[0]);
    operator_sum_rows(call, call->gradients[0], (struct device_matrix){call->dy, node_size(node)},
                      (struct device_array){0}, call->rows, operator_width(node));
    if (call->dx[0].data)
        call->gpu->assign(call->device, (struct device_matrix){call->dx[0], size},
                          after_token(node, call->dy), call->rows, size);
}

const struct device_operator class_token_operator = {
    .forward = token_forward,
    .backward = token_backward,
};
