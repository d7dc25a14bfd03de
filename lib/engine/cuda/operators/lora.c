/* LoRA. Each adapter saves its middle, factor * x a, and then that one's gradient. */
#include "engine/cuda/operators/projection.h"
#include "nn/layers/states.h"

static size_t middle_bytes(const struct node *node, const struct operator_call *call) {
    return operand_bytes(call, size_mul(call->positions, ((const struct lora *)node->state)->rank));
}

static struct operator_room room(const struct node *node, const struct operator_call *call) {
    const struct lora *lora = node->state;
    return (struct operator_room){.saved = size_mul(2 * lora->count, middle_bytes(node, call)),
                                  .largest = size_mul(call->positions, lora->rank)};
}

struct adapter_products {
    struct projection down, up;
    struct device_matrix middle, dmiddle;
    struct device_matrix y, dy; /* the columns of the adapter's projection */
};

static struct adapter_products adapter_at(const struct node *node, const struct operator_call *call,
                                          size_t index) {
    const struct lora *lora = node->state;
    const size_t bytes = middle_bytes(node, call);
    const size_t first = lora->adapters[index].units.first,
                 units = lora->adapters[index].units.count;
    const struct device_array middle = operands_at(call, (char *)call->saved + 2 * index * bytes);
    return (struct adapter_products){
        .down = {call->positions, lora->features, lora->rank, call->x[DENSE_X],
                 call->operands[2 * index], .factor = lora->factor},
        .up = {call->positions, lora->rank, units, middle, call->operands[2 * index + 1],
               .factor = 1},
        .middle = {middle, lora->rank},
        .dmiddle = {operands_at(call, (char *)middle.data + bytes), lora->rank},
        .y = {adding(device_array_at(call->y, first)), operator_width(node)},
        .dy = {device_array_at(call->dy, first), operator_width(node)},
    };
}

static void forward(const struct node *node, const struct operator_call *call) {
    operator_copy(call, call->y, call->x[DENSE_Y], operator_count(node, call));
    for (size_t i = 0; i < ((const struct lora *)node->state)->count; i++) {
        const struct adapter_products adapter = adapter_at(node, call, i);
        project(call, adapter.middle, &adapter.down);
        project(call, adapter.y, &adapter.up);
    }
}

static void backward(const struct node *node, const struct operator_call *call) {
    operator_copy(call, call->dx[DENSE_Y], call->dy, operator_count(node, call));
    for (size_t i = 0; i < ((const struct lora *)node->state)->count; i++) {
        const struct adapter_products adapter = adapter_at(node, call, i);
        const struct device_array dx = i ? adding(call->dx[DENSE_X]) : call->dx[DENSE_X];
        project_back(call, adapter.dmiddle.values, call->gradients[2 * i + 1], adapter.dy,
                     &adapter.up);
        project_back(call, dx, call->gradients[2 * i], adapter.dmiddle, &adapter.down);
    }
}

const struct device_operator lora_operator = {
    .multiplies = true,
    .room = room,
    .forward = forward,
    .backward = backward,
};
