/* The layers that are matrix products: dense, unembedding, convolutions and LoRA. A convolution
 * unfolds its windows into the rows of a matrix, and is then a dense layer. */
#include "engine/cuda/operator.h"
#include "nn/layers/states.h"
#include "nn/layers/window.h"

enum {
    KERNEL,
    BIAS
};

/* y[rows, units] = factor * x[rows, features] kernel[features, units]. */
struct projection {
    size_t rows, features, units;
    struct device_array x, kernel;
    bool is_transposed; /* the kernel is stored as [units, features] */
    float factor;
};

static struct device_matrix kernel_like(const struct projection *p, struct device_array values) {
    return (struct device_matrix){values, p->is_transposed ? p->features : p->units};
}

static void project(const struct operator_call *call, struct device_matrix y,
                    const struct projection *p) {
    call->gpu->matmul(call->device, (struct device_product){p->rows,
                                                            p->units,
                                                            p->features,
                                                            y,
                                                            {p->x, p->features},
                                                            kernel_like(p, p->kernel),
                                                            .transpose_b = p->is_transposed,
                                                            p->factor,
                                                            1});
}

static void project_back(const struct operator_call *call, struct device_array dx,
                         struct device_matrix dy, const struct projection *p) {
    if (dx.data)
        call->gpu->matmul(call->device, (struct device_product){p->rows,
                                                                p->features,
                                                                p->units,
                                                                {dx, p->features},
                                                                dy,
                                                                kernel_like(p, p->kernel),
                                                                .transpose_b = !p->is_transposed,
                                                                p->factor,
                                                                1});
}

static void differentiate_kernel(const struct operator_call *call, struct device_array gradient,
                                 struct device_matrix dy, const struct projection *p) {
    if (!gradient.data)
        return;
    const struct device_matrix x = {p->x, p->features}, c = kernel_like(p, gradient);
    struct device_product product =
        p->is_transposed ? (struct device_product){p->units, p->features, p->rows, c, dy, x}
                         : (struct device_product){p->features, p->units, p->rows, c, x, dy};
    product.transpose_a = true;
    product.factor = p->factor;
    product.batch = 1;
    call->gpu->use_stream(call->device, STREAM_MATRICES);
    call->gpu->matmul(call->device, product);
    call->gpu->use_stream(call->device, STREAM_MAIN);
}

/* A projection by the node's first parameter, with its bias and the ReLU that it has absorbed. */

static struct projection projection_of(const struct node *node, const struct operator_call *call,
                                       struct device_array x) {
    const size_t units = operator_width(node);
    return (struct projection){
        call->positions,        node->params[KERNEL]->size / units,  units, x,
        call->operands[KERNEL], node->borrowed_params >> KERNEL & 1, 1};
}

static void apply(const struct operator_call *call, const struct projection *p) {
    project(call, (struct device_matrix){call->y, p->units}, p);
    if (call->weights[BIAS].data || call->fuses_relu)
        call->gpu->activate(call->device, call->y, call->y,
                            (struct device_broadcast){call->weights[BIAS], 1, p->units},
                            call->fuses_relu ? DEVICE_RELU : DEVICE_IDENTITY, p->rows * p->units);
}

static void differentiate(const struct operator_call *call, struct device_array dx,
                          const struct projection *p) {
    const struct device_matrix dy = {call->dy, p->units};
    if (call->fuses_relu)
        call->gpu->activate_backward(call->device, call->dy, call->dy, call->y, DEVICE_RELU,
                                     p->rows * p->units);
    differentiate_kernel(call, call->gradients[KERNEL], dy, p);
    operator_sum_rows(call, call->gradients[BIAS], dy, (struct device_array){0}, p->rows, p->units);
    project_back(call, dx, dy, p);
}

static void dense_forward(const struct node *node, const struct operator_call *call) {
    const struct projection projection = projection_of(node, call, call->x[0]);
    apply(call, &projection);
}

static void dense_backward(const struct node *node, const struct operator_call *call) {
    const struct projection projection = projection_of(node, call, call->x[0]);
    differentiate(call, call->dx[0], &projection);
}

const struct device_operator dense_operator = {
    .multiplies = true,
    .absorbs_relu = true,
    .forward = dense_forward,
    .backward = dense_backward,
};

/* Convolutions */

/* Whether each window is one pixel of x, and each pixel one window. */
static bool is_pointwise(const struct node *node) {
    const struct window *window = &((const struct sliding *)node->state)->window;
    return window->size_h * window->size_w * window->stride_h * window->stride_w == 1;
}

/* The patches are saved, and their gradients are in the scratch. */
static struct operator_room convolution_room(const struct node *node,
                                             const struct operator_call *call) {
    const size_t features = node->params[KERNEL]->size / operator_width(node);
    const size_t count = is_pointwise(node) ? 0 : size_mul(call->positions, features);
    return (struct operator_room){.saved = operand_bytes(call, count),
                                  .scratch = call->training ? operand_bytes(call, count) : 0,
                                  .largest = count};
}

static void convolution_forward(const struct node *node, const struct operator_call *call) {
    if (is_pointwise(node)) {
        dense_forward(node, call);
        return;
    }
    const struct projection projection =
        projection_of(node, call, operands_at(call, call->saved, 0));
    call->gpu->unfold(call->device, projection.x, call->x[0], operator_window(node, call));
    apply(call, &projection);
}

static void convolution_backward(const struct node *node, const struct operator_call *call) {
    if (is_pointwise(node)) {
        dense_backward(node, call);
        return;
    }
    const struct projection projection =
        projection_of(node, call, operands_at(call, call->saved, 0));
    const struct device_array dpatches = operands_at(call, call->scratch, 0);
    differentiate(call, call->dx[0].data ? dpatches : (struct device_array){0}, &projection);
    if (call->dx[0].data)
        call->gpu->fold(call->device, call->dx[0], dpatches, operator_window(node, call));
}

const struct device_operator convolution_operator = {
    .multiplies = true,
    .absorbs_relu = true,
    .room = convolution_room,
    .forward = convolution_forward,
    .backward = convolution_backward,
};

/* LoRA. Each adapter saves its middle, factor * x a, and then that one's gradient. */

static size_t middle_bytes(const struct node *node, const struct operator_call *call) {
    return operand_bytes(call, size_mul(call->positions, ((const struct lora *)node->state)->rank));
}

static struct operator_room lora_room(const struct node *node, const struct operator_call *call) {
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
    const size_t first = lora->adapters[index].projection * lora->units;
    const struct device_array middle = operands_at(call, call->saved, 2 * index * bytes);
    return (struct adapter_products){
        .down = {call->positions, lora->features, lora->rank, call->x[DENSE_X],
                 call->operands[2 * index], .factor = lora->factor},
        .up = {call->positions, lora->rank, lora->units, middle, call->operands[2 * index + 1],
               .factor = 1},
        .middle = {middle, lora->rank},
        .dmiddle = {operands_at(call, middle.data, bytes), lora->rank},
        .y = {adding(device_array_at(call->y, first)), operator_width(node)},
        .dy = {device_array_at(call->dy, first), operator_width(node)},
    };
}

static void lora_forward(const struct node *node, const struct operator_call *call) {
    operator_copy(call, call->y, call->x[DENSE_Y], operator_count(node, call));
    for (size_t i = 0; i < ((const struct lora *)node->state)->count; i++) {
        const struct adapter_products adapter = adapter_at(node, call, i);
        project(call, adapter.middle, &adapter.down);
        project(call, adapter.y, &adapter.up);
    }
}

static void lora_backward(const struct node *node, const struct operator_call *call) {
    operator_copy(call, call->dx[DENSE_Y], call->dy, operator_count(node, call));
    for (size_t i = 0; i < ((const struct lora *)node->state)->count; i++) {
        const struct adapter_products adapter = adapter_at(node, call, i);
        differentiate_kernel(call, call->gradients[2 * i + 1], adapter.dy, &adapter.up);
        project_back(call, adapter.dmiddle.values, adapter.dy, &adapter.up);
        differentiate_kernel(call, call->gradients[2 * i], adapter.dmiddle, &adapter.down);
        project_back(call, i ? adding(call->dx[DENSE_X]) : call->dx[DENSE_X], adapter.dmiddle,
                     &adapter.down);
    }
}

const struct device_operator lora_operator = {
    .multiplies = true,
    .room = lora_room,
    .forward = lora_forward,
    .backward = lora_backward,
};
