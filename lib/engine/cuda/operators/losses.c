/* The graph's last node. It writes its results straight to the host, and in training the gradient
 * of the model's outputs too. */
#include <assert.h>
#include <string.h>

#include "engine/cuda/operator.h"
#include "metrics/batch_result.h"
#include "nn/layers/token_loss.h"

enum {
    OUTPUTS,
    LABELS
};

enum device_loss_kind operator_loss_kind(const struct loss *loss) {
    static const char *const names[DEVICE_LOSS_COUNT] = {
        [DEVICE_SOFTMAX_CROSS_ENTROPY] = "softmax_cross_entropy",
        [DEVICE_SIGMOID_CROSS_ENTROPY] = "sigmoid_cross_entropy",
        [DEVICE_MSE] = "mse",
        [DEVICE_MAE] = "mae",
        [DEVICE_HUBER] = "huber",
        [DEVICE_QUANTILE] = "quantile",
    };
    enum device_loss_kind kind = 0;
    while (kind < DEVICE_LOSS_COUNT && loss->type != loss_type_named(names[kind]))
        kind++;
    return kind;
}

static float smoothing_of(const struct loss *loss, const struct operator_call *call) {
    return call->training ? (float)loss->label_smoothing : 0;
}

static struct operator_room room(const struct node *node, const struct operator_call *call) {
    (void)node;
    return (struct operator_room){.staged = call->rows * sizeof(struct device_row_weight)};
}

static void stage(const struct node *node, const struct operator_call *call,
                  const struct batch *batch) {
    const struct loss *loss = node->state;
    struct device_row_weight *weights = call->staged;
    for (size_t row = 0; row < call->rows; row++) {
        const float own = batch->row_weights ? batch->row_weights[row] : 1;
        weights[row] = (struct device_row_weight){own, batch->loss_weight * loss->gain * own};
    }
}

static void forward(const struct node *node, const struct operator_call *call) {
    const struct loss *loss = node->state;
    const struct device_loss applied = {
        .kind = operator_loss_kind(loss),
        .rows = call->rows,
        .columns = loss->outputs,
        .takes_class_ids = loss_takes_class_ids(loss),
        .smoothing = smoothing_of(loss, call),
        .delta = (float)loss->delta,
        .quantile = (float)loss->quantile,
        .labels = call->x[LABELS].data,
        .weights = call->staged,
    };
    call->gpu->loss(call->device, call->results, call->outputs, call->dx[OUTPUTS], call->x[OUTPUTS],
                    applied);
}

const struct device_operator loss_operator = {.room = room, .stage = stage, .forward = forward};

/* A loss over tokens */

static_assert(sizeof(struct device_token) == sizeof(struct token_result), "they are the same");

struct staged_tokens {
    float weight;
    uint32_t excluded[]; /* only in evaluation */
};

static size_t excluded_words(const struct loss *loss, const struct operator_call *call) {
    return call->training ? 0 : size_div_up(loss->vocabulary, 32);
}

static struct operator_room token_room(const struct node *node, const struct operator_call *call) {
    const size_t words = call->rows * excluded_words(node->state, call);
    return (struct operator_room){.staged =
                                      sizeof(struct staged_tokens) + words * sizeof(uint32_t)};
}

static void token_stage(const struct node *node, const struct operator_call *call,
                        const struct batch *batch) {
    const struct loss *loss = node->state;
    struct staged_tokens *staged = call->staged;
    const float per_row = (float)token_loss_count(loss, call->ids, call->rows) / (float)call->rows;
    staged->weight = batch->loss_weight / (batch->labels_per_row ? batch->labels_per_row : per_row);

    const size_t words = excluded_words(loss, call);
    memset(staged->excluded, 0, call->rows * words * sizeof(uint32_t));
    for (size_t row = 0; words && batch->feed.excluded && row < call->rows; row++) {
        const uint32_t *ids = NULL;
        const size_t count = batch->feed.excluded(batch->feed.context, row, &ids);
        for (size_t i = 0; i < count && ids[i] < loss->vocabulary; i++)
            staged->excluded[row * words + ids[i] / 32] |= 1U << ids[i] % 32;
    }
}

static void token_forward(const struct node *node, const struct operator_call *call) {
    const struct loss *loss = node->state;
    const struct staged_tokens *staged = call->staged;
    const struct device_token_loss applied = {
        .rows = call->rows,
        .length = loss->labels,
        .vocabulary = loss->vocabulary,
        .smoothing = smoothing_of(loss, call),
        .labels = call->ids,
        .weight = &staged->weight,
        .excluded = call->training ? NULL : staged->excluded,
    };
    call->gpu->token_loss(call->device, call->results, call->dx[OUTPUTS], call->x[OUTPUTS],
                          applied);
}

const struct device_operator token_loss_operator = {
    .room = token_room,
    .stage = token_stage,
    .forward = token_forward,
};
