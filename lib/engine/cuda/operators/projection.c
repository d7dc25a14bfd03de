/* Projections, and the layers that are no more than one: dense and unembedding. */
#include "engine/cuda/operators/projection.h"

struct projection projection_of(const struct node *node, const struct operator_call *call,
                                struct device_array x) {
    return (struct projection){
        .rows = call->positions,
        .features = node->params[KERNEL]->size / operator_width(node),
        .units = operator_width(node),
        .x = x,
        .kernel = call->operands[KERNEL],
        .is_transposed = node->borrowed_params >> KERNEL & 1,
        .factor = 1,
        .epilogue = {call->weights[BIAS], call->fuses_relu},
    };
}

static struct device_matrix kernel_like(const struct projection *p, struct device_array values) {
    return (struct device_matrix){values, p->is_transposed ? p->features : p->units};
}

void project(const struct operator_call *call, struct device_matrix y, const struct projection *p) {
    const struct device_product product = {
        .m = p->rows,
        .n = p->units,
        .k = p->features,
        .c = y,
        .a = {p->x, p->features},
        .b = kernel_like(p, p->kernel),
        .transpose_b = p->is_transposed,
        .factor = p->factor,
        .batch = 1,
        .epilogue = p->epilogue,
    };
    call->gpu->matmul(call->device, product);
}

static struct device_product kernel_product(struct device_array dkernel, struct device_matrix dy,
                                            const struct projection *p) {
    const struct device_matrix x = {p->x, p->features};
    return (struct device_product){
        .m = p->is_transposed ? p->units : p->features,
        .n = p->is_transposed ? p->features : p->units,
        .k = p->rows,
        .c = kernel_like(p, dkernel),
        .a = p->is_transposed ? dy : x,
        .b = p->is_transposed ? x : dy,
        .transpose_a = true,
        .factor = p->factor,
        .batch = 1,
    };
}

static struct device_product dx_product(struct device_array dx, struct device_matrix dy,
                                        const struct projection *p) {
    return (struct device_product){
        .m = p->rows,
        .n = p->features,
        .k = p->units,
        .c = {dx, p->features},
        .a = dy,
        .b = kernel_like(p, p->kernel),
        .transpose_b = !p->is_transposed,
        .factor = p->factor,
        .batch = 1,
    };
}

void project_back(const struct operator_call *call, struct device_array dx,
                  struct device_array dkernel, struct device_matrix dy,
                  const struct projection *p) {
    if (dkernel.data) {
        call->gpu->use_stream(call->device, STREAM_MATRICES);
        call->gpu->matmul(call->device, kernel_product(dkernel, dy, p));
        call->gpu->use_stream(call->device, STREAM_MAIN);
    }
    if (dx.data)
        call->gpu->matmul(call->device, dx_product(dx, dy, p));
}

void projection_backward(const struct operator_call *call, struct device_array dx,
                         struct device_array dy, const struct projection *p) {
    const struct device_matrix rows = {dy, p->units};
    if (p->epilogue.relu)
        call->gpu->activate_backward(call->device, dy, dy, call->y, DEVICE_RELU,
                                     p->rows * p->units);
    operator_sum_rows(call, call->gradients[BIAS], rows, (struct device_array){0}, p->rows,
                      p->units);
    project_back(call, dx, call->gradients[KERNEL], rows, p);
}

static void forward(const struct node *node, const struct operator_call *call) {
    const struct projection projection = projection_of(node, call, call->x[0]);
    project(call, (struct device_matrix){call->y, projection.units}, &projection);
}

static void backward(const struct node *node, const struct operator_call *call) {
    const struct projection projection = projection_of(node, call, call->x[0]);
    projection_backward(call, call->dx[0], call->dy, &projection);
}

const struct device_operator dense_operator = {
    .multiplies = true,
    .absorbs_relu = true,
    .forward = forward,
    .backward = backward,
};
