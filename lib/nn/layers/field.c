/* A field of the batch, which is where a graph starts. It asks the feed for its rows. */
#include "nn/layers/field.h"

#include "nn/layer.h"

static size_t field_of(const struct node *node) {
    return *(const size_t *)node->state;
}

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)params, (void)error;
    node->shape = node->field->shape;
    return true;
}

static void read_numbers(const struct node *node, const struct call *call) {
    feed_read_numbers(&call->batch->feed, field_of(node), call->first_row, call->rows, call->y);
}

void field_layer_read_ids(const struct node *node, const struct call *call) {
    feed_read_ids(&call->batch->feed, field_of(node), call->first_row, call->rows,
                  (int32_t *)call->y);
}

const struct layer_type field_layer = {
    .name = "field",
    .state_size = sizeof(size_t),
    .build = build,
    .cpu.passes = {[PASS_FORWARD] = read_numbers},
};
