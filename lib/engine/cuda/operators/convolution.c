/* A convolution unfolds its windows into the rows of a matrix, and is then a dense layer. If it has
 * absorbed a max pool, the pool adds the bias and applies the ReLU, on fewer values. */
#include "engine/cuda/operators/projection.h"
#include "nn/layers/window.h"

enum {
    DIRECT_FEATURES_MAX = 32 /* as in the first layer of a small network */
};

static size_t count_features(const struct node *node) {
    return node->params[KERNEL]->size / operator_width(node);
}

/* Whether each window is one pixel of x, and each pixel one window. */
static bool is_pointwise(const struct node *node) {
    const struct window *window = &((const struct sliding *)node->state)->window;
    return window->size_h * window->size_w * window->stride_h * window->stride_w == 1;
}

static struct device_pool pool_of(const struct operator_call *call, uint32_t *winners) {
    return (struct device_pool){
        operator_window(call->fused_pool, call), winners, {call->weights[BIAS], call->fuses_relu}};
}

struct conv_arrays {
    size_t patch_count;
    struct device_array patches, dpatches; /* saved, and in the scratch */
    /* With a pool: its winners, and the convolution's own y, which dy later replaces. */
    uint32_t *winners;
    struct device_array unpooled;
    struct arena_layout saved;
};

static struct conv_arrays arrays_of(const struct node *node, const struct operator_call *call) {
    const size_t bytes = device_element_bytes(call->bfloat16);
    struct conv_arrays a = {.patches = call->x[0], .saved = {call->saved}};
    if (!is_pointwise(node)) {
        a.patch_count = size_mul(call->positions, count_features(node));
        a.patches = operands_at(call, arena_place(&a.saved, a.patch_count, bytes));
        a.dpatches = operands_at(call, call->scratch);
    }
    if (call->fused_pool) {
        a.winners =
            arena_place(&a.saved, call->rows * node_size(call->fused_pool), sizeof(uint32_t));
        a.unpooled = operands_at(call, arena_place(&a.saved, operator_count(node, call), bytes));
    }
    return a;
}

static struct operator_room room(const struct node *node, const struct operator_call *call) {
    const struct conv_arrays a = arrays_of(node, call);
    return (struct operator_room){.saved = a.saved.used_bytes,
                                  .scratch =
                                      call->training ? operand_bytes(call, a.patch_count) : 0,
                                  .largest = a.patch_count};
}

static struct projection product_of(const struct node *node, const struct operator_call *call,
                                    const struct conv_arrays *arrays) {
    struct projection projection = projection_of(node, call, arrays->patches);
    if (call->fused_pool)
        projection.epilogue = (struct device_epilogue){0};
    return projection;
}

static void forward(const struct node *node, const struct operator_call *call) {
    const struct conv_arrays a = arrays_of(node, call);
    const struct projection product = product_of(node, call, &a);
    if (a.patch_count)
        call->gpu->unfold(call->device, a.patches, call->x[0], operator_window(node, call));
    project(call, (struct device_matrix){call->fused_pool ? a.unpooled : call->y, product.units},
            &product);
    if (call->fused_pool)
        call->gpu->pool(call->device, call->y, a.unpooled, pool_of(call, a.winners));
}

static void backward(const struct node *node, const struct operator_call *call) {
    const struct conv_arrays a = arrays_of(node, call);
    const struct projection product = product_of(node, call, &a);
    const bool folds = a.patch_count && call->dx[0].data;
    if (call->fused_pool)
        call->gpu->pool_backward(call->device, a.unpooled, call->dy, pool_of(call, a.winners));
    projection_backward(call, folds ? a.dpatches : call->dx[0],
                        call->fused_pool ? a.unpooled : call->dy, &product);
    if (folds)
        call->gpu->fold(call->device, call->dx[0], a.dpatches, operator_window(node, call));
}

const struct device_operator convolution_operator = {
    .multiplies = true,
    .absorbs_relu = true,
    .absorbs_max_pool = true,
    .room = room,
    .forward = forward,
    .backward = backward,
};

/* Without a product */

bool operator_suits_direct_convolution(const struct node *node) {
    return count_features(node) <= DIRECT_FEATURES_MAX &&
           operator_width(node) % DEVICE_DIRECT_FILTERS == 0;
}

static struct operator_room direct_room(const struct node *node, const struct operator_call *call) {
    (void)node;
    return (struct operator_room){.saved =
                                      call->rows * node_size(call->fused_pool) * sizeof(uint32_t)};
}

static struct device_direct_conv direct_of(const struct node *node,
                                           const struct operator_call *call) {
    return (struct device_direct_conv){operator_window(node, call), call->x[0],
                                       call->weights[KERNEL].data, pool_of(call, call->saved)};
}

static void direct_forward(const struct node *node, const struct operator_call *call) {
    call->gpu->direct_conv(call->device, call->y, direct_of(node, call));
}

static void direct_backward(const struct node *node, const struct operator_call *call) {
    call->gpu->direct_conv_gradients(call->device, call->gradients[KERNEL], call->gradients[BIAS],
                                     call->dy, direct_of(node, call));
}

const struct device_operator direct_convolution_operator = {
    .absorbs_relu = true,
    .room = direct_room,
    .forward = direct_forward,
    .backward = direct_backward,
};
