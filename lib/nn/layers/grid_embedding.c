/* Adds a learned vector to each patch of an image. The vectors lie on a grid of their own, which is
 * resampled to the image's, so one table serves any size. The filter is PyTorch's bicubic one, with
 * half-pixel centres and clamped edges. Positions before the patches, such as a class token, have
 * rows of their own at the start of the table. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "nn/layers/sequence.h"
#include "nn/layers/window.h"

enum {
    TAPS = 4, /* on each axis */
    TERMS = TAPS * TAPS,
};

struct grid_embedding {
    size_t grid[2];

    size_t patches[2], leading;
    /* TERMS for each position, from a row of the table to the position, and then all of them the
     * other way round. */
    struct row_term *terms;
};

static const struct key keys[] = {
    {"grid", KEY_PAIR, offsetof(struct grid_embedding, grid),
     "the rows and columns of patches that the table is for", .required = true, .min = 1,
     .max = 1024},
    {0},
};

static bool look_back(struct node *node, struct node *const *earlier, struct error *error) {
    (void)earlier;
    struct grid_embedding *layer = node->state;
    const struct node *source = node->inputs[0];
    for (; source->type == &class_token_layer; source = source->inputs[0])
        layer->leading++;
    if (source->type != &patch_embedding_layer)
        return fail_key(error, node->path.text, "inputs",
                        "%s reads a patch_embedding, or a class_token on one", node->type->name);
    const struct window *window = &((const struct sliding *)source->state)->window;
    layer->patches[0] = window->out_h;
    layer->patches[1] = window->out_w;
    return true;
}

static double cubic(double distance) {
    static const double a = -0.75;
    const double x = fabs(distance);
    return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : ((a * x - 5 * a) * x + 8 * a) * x - 4 * a;
}

struct grid_tap {
    size_t index;
    double weight;
};

static struct grid_tap tap_of(const struct grid_embedding *layer, size_t axis, size_t patch,
                              size_t tap) {
    const double side = (double)layer->grid[axis];
    const double centre = ((double)patch + 0.5) * side / (double)layer->patches[axis] - 0.5;
    const double index = floor(centre) - 1 + (double)tap;
    return (struct grid_tap){(size_t)fmin(fmax(index, 0), side - 1), cubic(centre - index)};
}

static struct row_term term_of(const struct grid_embedding *layer, size_t position, size_t term) {
    if (position < layer->leading)
        return (struct row_term){position, (uint32_t)position, term == 0 ? 1.0F : 0.0F};
    const size_t patch = position - layer->leading;
    const struct grid_tap down = tap_of(layer, 0, patch / layer->patches[1], term / TAPS);
    const struct grid_tap across = tap_of(layer, 1, patch % layer->patches[1], term % TAPS);
    return (struct row_term){layer->leading + down.index * layer->grid[1] + across.index,
                             (uint32_t)position, (float)(down.weight * across.weight)};
}

static size_t count_terms(const struct node *node) {
    return node_length(node) * TERMS;
}

static bool build(struct node *node, struct param_list *params, struct error *error) {
    enum {
        POSITIONS_MAX = 1 << 16
    };
    struct grid_embedding *layer = node->state;
    node->shape = node->inputs[0]->shape;
    if (node_length(node) > POSITIONS_MAX)
        return fail_key(error, node->path.text, "inputs", "has %zu positions; the limit is %d",
                        node_length(node), POSITIONS_MAX);
    const size_t rows = layer->leading + layer->grid[0] * layer->grid[1], count = count_terms(node);
    node_add_param(node, params, "embedding", (struct shape){2, {rows, shape_last(&node->shape)}},
                   INIT_NORMAL)
        ->deviation = 0.02;
    layer->terms = memory_new(2 * count, sizeof *layer->terms);
    for (size_t i = 0; i < count; i++) {
        const struct row_term term = layer->terms[i] = term_of(layer, i / TERMS, i % TERMS);
        layer->terms[count + i] = (struct row_term){term.to, (uint32_t)term.from, term.factor};
    }
    return true;
}

static void release(struct node *node) {
    free(((struct grid_embedding *)node->state)->terms);
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    schedule->flops = 2.0 * TERMS * (double)node_size(node);
    schedule->dx_is_dy = true;
}

static void forward(const struct node *node, const struct call *call) {
    const struct grid_embedding *layer = node->state;
    memcpy(call->y, call->x[0], call_size(call, node) * sizeof(float));
    for (size_t row = 0; row < call->rows; row++)
        call->kernels->add_rows(call->y + row * node_size(node), node->params[0]->value,
                                layer->terms, count_terms(node), shape_last(&node->shape));
}

static void backward(const struct node *node, const struct call *call) {
    const struct grid_embedding *layer = node->state;
    const size_t count = count_terms(node);
    for (size_t row = 0; call->gradients[0] && row < call->rows; row++)
        call->kernels->add_rows(call->gradients[0], call->dy + row * node_size(node),
                                layer->terms + count, count, shape_last(&node->shape));
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const struct grid_embedding *layer = node->state;
    const size_t count = count_terms(node);
    int64_t *rows = memory_new(count, sizeof *rows);
    float *factors = memory_new(count, sizeof *factors);
    for (size_t i = 0; i < count; i++) {
        rows[i] = (int64_t)layer->terms[i].from;
        factors[i] = layer->terms[i].factor;
    }
    const char *taps =
        onnx_op(b, "Reshape", onnx_vector(b, ONNX_INT64, rows, count), onnx_ints(b, -1, TERMS));
    const char *weights = onnx_op(b, "Reshape", onnx_vector(b, ONNX_FLOAT, factors, count),
                                  onnx_ints(b, -1, 1, TERMS));
    free(rows);
    free(factors);
    const char *gathered = onnx_op(b, "Gather", onnx_weight(b, node->params[0]), taps);
    const char *table = onnx_op(b, "MatMul", weights, gathered);
    return onnx_op(b, "Add", x[0], onnx_op(b, "Squeeze", table, onnx_ints(b, 1)));
}

const struct layer_type grid_embedding_layer = {
    .name = "grid_embedding",
    .keys = keys,
    .state_size = sizeof(struct grid_embedding),
    .look_back = look_back,
    .build = build,
    .release = release,
    .write_onnx = write_onnx,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
