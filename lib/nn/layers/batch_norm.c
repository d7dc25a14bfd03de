/* Gives each channel a mean of 0 and a variance of 1, then a scale and a bias. It absorbs a ReLU.
 *
 * In training the mean and variance are the batch's, so both directions gather two sums a channel,
 * wait for the other shards, and only then go through the rows. In evaluation, or when frozen, the
 * layer uses its running statistics and no row waits for another. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "nn/layer.h"
#include "nn/layers/states.h"

enum {
    SCALE,
    BIAS,
    MEAN,
    VARIANCE
};

/* Arrays by channel. They lie in the node's shared memory if they come from the batch. Otherwise
 * each call works them out in its scratch, after its own sums. */
struct coefficients {
    float *mean, *inverse_deviation, *factor, *dy_mean, *dy_slope;
};

enum {
    COEFFICIENTS = sizeof(struct coefficients) / sizeof(float *),
    SUMS = 2
};

static const struct key keys[] = {
    {"momentum", KEY_NUMBER, offsetof(struct batch_norm_state, momentum),
     "the share of the running statistics that a step keeps", .fallback = "0.99", .min = 0,
     .max = 1},
    {"epsilon", KEY_NUMBER, offsetof(struct batch_norm_state, epsilon),
     "what is added to the variance", .fallback = "1e-5", .min = 1e-30, .max = 1},
    {"unbiased", KEY_BOOL, offsetof(struct batch_norm_state, unbiased),
     "whether the running variance is the unbiased one, as in PyTorch"},
    {0},
};

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)error;
    struct batch_norm_state *layer = node->state;
    node->shape = node->inputs[0]->shape;
    layer->channels = shape_last(&node->shape);

    struct shape shape = {1, {layer->channels}};
    node_add_param(node, params, "scale", shape, INIT_ONES);
    node_add_param(node, params, "bias", shape, INIT_ZEROS);
    node_add_param(node, params, "mean", shape, INIT_ZEROS)->role = PARAM_STATISTIC;
    node_add_param(node, params, "var", shape, INIT_ONES)->role = PARAM_STATISTIC;
    return true;
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    const struct batch_norm_state *layer = node->state;
    schedule->flops = 8.0 * (double)node_size(node);
    schedule->shared_bytes = COEFFICIENTS * layer->channels * sizeof(float);
    schedule->scratch_bytes = SUMS * layer->channels * sizeof(double) + schedule->shared_bytes;
    schedule->backward_rows_reads = schedule->backward_reads = READS_X;
    schedule->mixes_rows = schedule->training && node_sum_count(node) > 0;
}

static bool absorb(const struct node *node, struct node_schedule *schedule,
                   const struct node *next) {
    (void)node;
    if (!schedule_absorb_relu(schedule, next))
        return false;
    schedule->backward_rows_reads |= READS_Y;
    return true;
}

static bool both_frozen(const struct node *node, size_t a, size_t b) {
    return node->params[a]->role == PARAM_FROZEN && node->params[b]->role == PARAM_FROZEN;
}

static size_t sum_count(const struct node *node) {
    const struct batch_norm_state *layer = node->state;
    bool fixed = both_frozen(node, SCALE, BIAS) || both_frozen(node, MEAN, VARIANCE);
    return fixed ? 0 : SUMS * layer->channels;
}

static struct coefficients lay_out(float *memory, size_t channels) {
    return (struct coefficients){memory, memory + channels, memory + 2 * channels,
                                 memory + 3 * channels, memory + 4 * channels};
}

static void set_channel(const struct coefficients *own, const struct node *node, size_t c,
                        float mean, float variance) {
    const struct batch_norm_state *layer = node->state;
    own->mean[c] = mean;
    own->inverse_deviation[c] = 1 / sqrtf(variance + (float)layer->epsilon);
    own->factor[c] = node->params[SCALE]->value[c] * own->inverse_deviation[c];
    own->dy_mean[c] = own->dy_slope[c] = 0;
}

static struct coefficients coefficients_of(const struct node *node, const struct call *call) {
    const struct batch_norm_state *layer = node->state;
    if (call->training && sum_count(node) > 0)
        return lay_out(call->shared, layer->channels);
    struct coefficients own =
        lay_out((float *)((double *)call->scratch + SUMS * layer->channels), layer->channels);
    for (size_t c = 0; c < layer->channels; c++)
        set_channel(&own, node, c, node->params[MEAN]->value[c], node->params[VARIANCE]->value[c]);
    return own;
}

static struct batch_norm norm_of(const struct node *node, const struct call *call) {
    const struct batch_norm_state *layer = node->state;
    struct coefficients own = coefficients_of(node, call);
    return (struct batch_norm){
        .columns = layer->channels,
        .mean = own.mean,
        .factor = own.factor,
        .bias = node->params[BIAS]->value,
        .relu = call->schedule->fused_relu,
        .dy_mean = own.dy_mean,
        .dy_slope = own.dy_slope,
    };
}

static void forward_rows(const struct node *node, const struct call *call) {
    const struct batch_norm_state *layer = node->state;
    call->kernels->sum_products(call->sums, call->sums + layer->channels, call->x[0], call->x[0],
                                call->positions, layer->channels);
}

/* Updates a running statistic. A step that overflows in float16 is skipped, and must leave no
 * infinity behind. */
static void update_statistic(const struct param *statistic, size_t c, float value,
                             double momentum) {
    if (statistic->role == PARAM_STATISTIC && isfinite(value))
        statistic->value[c] = (float)(momentum * statistic->value[c] + (1 - momentum) * value);
}

static void finish_reduction(const struct node *node, enum pass pass, const struct call *call) {
    const struct batch_norm_state *layer = node->state;
    const struct coefficients own = coefficients_of(node, call);
    const double count = (double)(call->rows * node_length(node));
    const float correction = layer->unbiased && count > 1 ? (float)(count / (count - 1)) : 1;
    for (size_t c = 0; c < layer->channels; c++) {
        double mean = call->sums[c] / count, product = call->sums[layer->channels + c] / count;
        if (pass == PASS_FORWARD_ROWS) {
            float variance = (float)fabs(product - mean * mean); /* rounding may cross zero */
            set_channel(&own, node, c, (float)mean, variance);
            update_statistic(node->params[MEAN], c, (float)mean, layer->momentum);
            update_statistic(node->params[VARIANCE], c, correction * variance, layer->momentum);
        } else {
            own.dy_mean[c] = (float)mean;
            own.dy_slope[c] = (float)(product * own.inverse_deviation[c]);
        }
    }
}

static void forward(const struct node *node, const struct call *call) {
    struct batch_norm norm = norm_of(node, call);
    call->kernels->batch_norm_forward(call->y, call->x[0], call->positions, &norm);
}

/* The parameters' gradients are also the two sums that dx needs from the whole batch. */
static void backward_rows(const struct node *node, const struct call *call) {
    const struct batch_norm_state *layer = node->state;
    const size_t channels = layer->channels, rows = call->positions;
    if (call->schedule->fused_relu)
        call->kernels->relu_backward(call->dy, call->dy, call->y, rows * channels);
    if (both_frozen(node, SCALE, BIAS))
        return;

    const struct coefficients own = coefficients_of(node, call);
    double *sums = memset(call->scratch, 0, SUMS * channels * sizeof(double));
    call->kernels->sum_products(sums, sums + channels, call->dy, call->x[0], rows, channels);
    for (size_t c = 0; c < channels; c++) {
        double dbias = sums[c];
        double dscale = (sums[channels + c] - own.mean[c] * dbias) * own.inverse_deviation[c];
        if (call->gradients[BIAS])
            call->gradients[BIAS][c] += (float)dbias;
        if (call->gradients[SCALE])
            call->gradients[SCALE][c] += (float)dscale;
        if (call->sums) {
            call->sums[c] += dbias;
            call->sums[channels + c] += dscale;
        }
    }
}

static void backward(const struct node *node, const struct call *call) {
    if (!call->dx[0])
        return;
    struct batch_norm norm = norm_of(node, call);
    call->kernels->batch_norm_backward(call->dx[0], call->dy, call->x[0], call->positions, &norm);
}

/* ONNX's BatchNormalization is of no use here, since it wants the channels first. */
static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const struct batch_norm_state *layer = node->state;
    const char *scale = onnx_weight(b, node->params[SCALE]);
    const char *bias = onnx_weight(b, node->params[BIAS]);
    const char *mean = onnx_weight(b, node->params[MEAN]);
    const char *variance =
        onnx_op(b, "Add", onnx_weight(b, node->params[VARIANCE]), onnx_float(b, layer->epsilon));
    const char *factor = onnx_op(b, "Div", scale, onnx_op(b, "Sqrt", variance));
    return onnx_op(b, "Add", onnx_op(b, "Mul", onnx_op(b, "Sub", x[0], mean), factor), bias);
}

const struct layer_type batch_norm_layer = {
    .name = "batch_norm",
    .keys = keys,
    .state_size = sizeof(struct batch_norm_state),
    .activates = true,
    .build = build,
    .sum_count = sum_count,
    .write_onnx = write_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.absorb = absorb,
    .cpu.finish_reduction = finish_reduction,
    .cpu.passes = {[PASS_FORWARD_ROWS] = forward_rows,
                   [PASS_FORWARD] = forward,
                   [PASS_BACKWARD_ROWS] = backward_rows,
                   [PASS_BACKWARD] = backward},
};
