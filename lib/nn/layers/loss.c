/* The graph's last node, which applies the loss to each row's outputs and labels. */
#include "metrics/loss.h"
#include "nn/layer.h"

enum {
    OUTPUTS,
    LABELS
};

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)params;
    struct loss *loss = node->state;
    const struct node *output = node->inputs[OUTPUTS];
    if (!loss_build(loss, &output->shape, output->path.text, &node->inputs[LABELS]->shape, error))
        return false;
    double spread = node->inputs[LABELS]->field->spread;
    loss->gain =
        spread > 0 && loss->type->magnitude ? (float)(1 / loss->type->magnitude(spread, loss)) : 1;
    return true;
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    const struct loss *loss = node->state;
    schedule->flops = 20.0 * (double)loss->outputs;
    schedule->saved_bytes = schedule->scratch_bytes = loss->outputs * sizeof(float);
}

static float weight_of(const struct call *call, size_t row) {
    return call->batch->row_weights ? call->batch->row_weights[call->first_row + row] : 1;
}

static void forward(const struct node *node, const struct call *call) {
    struct loss applied = *(const struct loss *)node->state;
    applied.label_smoothing = call->training ? applied.label_smoothing : 0;
    const struct loss *loss = &applied;
    for (size_t row = 0; row < call->rows; row++) {
        float *gradient = call->saved ? (float *)call->saved + row * loss->outputs : call->scratch;
        call->y[row] =
            weight_of(call, row) *
            loss->type->compute(gradient, call->x[OUTPUTS] + row * loss->outputs,
                                call->x[LABELS] + row * loss->labels, loss, call->kernels);
    }
}

static void backward(const struct node *node, const struct call *call) {
    const struct loss *loss = node->state;
    const float *gradient = call->saved;
    for (size_t row = 0; row < call->rows; row++) {
        float weight = call->batch->loss_weight * loss->gain * weight_of(call, row);
        for (size_t i = row * loss->outputs; i < (row + 1) * loss->outputs; i++)
            call->dx[OUTPUTS][i] = weight * gradient[i];
    }
}

const struct layer_type loss_layer = {
    .name = "loss",
    .state_size = sizeof(struct loss),
    .build = build,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
