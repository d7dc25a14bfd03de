/* Cuts an image into squares, row by row, and gives each a vector. It is a convolution whose stride
 * is its size, so the patches, laid end to end, take no more room than the image, and one matrix
 * product does the rest. */
#include <string.h>

#include "base/memory.h"
#include "nn/layers/window.h"

enum {
    KERNEL,
    BIAS
};

struct patches {
    size_t side, width;

    size_t count, across;
    size_t line; /* the values in one row of a patch */
};

static const struct key keys[] = {
    {"patch", KEY_SIZE, offsetof(struct patches, side), "the side of a patch", .required = true,
     .min = 1, .max = WINDOW_SIDE_MAX},
    {"width", KEY_SIZE, offsetof(struct patches, width), "the values for each patch",
     .required = true, .min = 1, .max = 1 << 16},
    {0},
};

static bool build(struct node *node, struct param_list *params, struct error *error) {
    struct patches *patches = node->state;
    const size_t side = patches->side;
    struct sliding sliding = {
        .size = {side, side}, .stride = {side, side}, .padding = PADDING_VALID};
    if (!window_build(node, &sliding, "patch", error))
        return false;
    const struct window *window = &sliding.window;
    if (window->in_h % side != 0 || window->in_w % side != 0)
        return fail_key(error, node->path.text, "patch",
                        "must divide the height and the width of the inputs, which are %zu by %zu",
                        window->in_h, window->in_w);
    patches->count = window->out_h * window->out_w;
    patches->across = window->out_w;
    patches->line = side * window->channels;

    node->shape = (struct shape){2, {patches->count, patches->width}};
    node_add_param(node, params, "kernel",
                   (struct shape){4, {side, side, window->channels, patches->width}},
                   INIT_LECUN_NORMAL);
    node_add_param(node, params, "bias", (struct shape){1, {patches->width}}, INIT_ZEROS);
    return true;
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    const struct patches *patches = node->state;
    const size_t image_size = node_size(node->inputs[0]);
    schedule->flops = 2.0 * (double)image_size * (double)patches->width;
    schedule->scratch_bytes = (MATMUL_SCRATCH_FLOATS + image_size) * sizeof(float);
    schedule->backward_reads = READS_X;
}

/* Copies an image into a list of patches, or back again. */
static void rearrange(float *to, const float *from, const struct patches *patches, bool back) {
    const size_t side = patches->side, across = patches->across, line = patches->line;
    size_t in_image = 0;
    for (size_t first = 0; first < patches->count; first += across) {
        for (size_t row = 0; row < side; row++) {
            for (size_t patch = first; patch < first + across; patch++, in_image += line) {
                size_t in_list = (patch * side + row) * line;
                memcpy(to + (back ? in_image : in_list), from + (back ? in_list : in_image),
                       line * sizeof(float));
            }
        }
    }
}

static void forward(const struct node *node, const struct call *call) {
    const struct patches *patches = node->state;
    const size_t features = patches->side * patches->line;
    float *list = (float *)call->scratch + MATMUL_SCRATCH_FLOATS;
    for (size_t row = 0; row < call->rows; row++) {
        rearrange(list, call->x[0] + row * patches->count * features, patches, false);
        struct matmul product = {
            .m = patches->count,
            .n = patches->width,
            .k = features,
            .c = call->y + row * node_size(node),
            .c_stride = patches->width,
            .a = list,
            .a_stride = features,
            .b = node->params[KERNEL]->value,
            .b_stride = patches->width,
            .bias = node->params[BIAS]->value,
        };
        call->kernels->matmul(&product, call->scratch);
    }
}

static void backward_image(const struct node *node, const struct call *call, size_t row) {
    const struct patches *patches = node->state;
    const size_t features = patches->side * patches->line, image = row * patches->count * features;
    const float *dy = call->dy + row * node_size(node);
    float *list = (float *)call->scratch + MATMUL_SCRATCH_FLOATS;
    if (call->gradients[KERNEL]) {
        rearrange(list, call->x[0] + image, patches, false);
        struct matmul product = {
            .m = features,
            .n = patches->width,
            .k = patches->count,
            .c = call->gradients[KERNEL],
            .c_stride = patches->width,
            .a = list,
            .a_stride = features,
            .transpose_a = true,
            .b = dy,
            .b_stride = patches->width,
            .accumulate = true,
        };
        call->kernels->matmul(&product, call->scratch);
    }
    if (call->dx[0]) {
        struct matmul product = {
            .m = patches->count,
            .n = features,
            .k = patches->width,
            .c = list,
            .c_stride = features,
            .a = dy,
            .a_stride = patches->width,
            .b = node->params[KERNEL]->value,
            .b_stride = patches->width,
            .transpose_b = true,
        };
        call->kernels->matmul(&product, call->scratch);
        rearrange(call->dx[0] + image, list, patches, true);
    }
}

static void backward(const struct node *node, const struct call *call) {
    const struct patches *patches = node->state;
    if (call->gradients[BIAS])
        call->kernels->sum_rows(call->gradients[BIAS], call->dy, call->rows * patches->count,
                                patches->width, patches->width, true);
    for (size_t row = 0; row < call->rows; row++)
        backward_image(node, call, row);
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const size_t *image = node->inputs[0]->shape.dims, *kernel = node->params[KERNEL]->shape.dims;
    const size_t side = kernel[0], line = side * kernel[2];
    const char *grid =
        onnx_reshape(b, x[0], &(struct shape){4, {image[0] / side, side, image[1] / side, line}});
    const char *list = onnx_reshape(b, onnx_transpose(b, grid, 0, 1, 3, 2, 4),
                                    &(struct shape){2, {node->shape.dims[0], side * line}});
    const char *matrix =
        onnx_op(b, "Reshape", onnx_weight(b, node->params[KERNEL]), onnx_ints(b, -1, kernel[3]));
    const char *y = onnx_op(b, "MatMul", list, matrix);
    return onnx_op(b, "Add", y, onnx_weight(b, node->params[BIAS]));
}

const struct layer_type patch_embedding_layer = {
    .name = "patch_embedding",
    .keys = keys,
    .state_size = sizeof(struct patches),
    .build = build,
    .write_onnx = write_onnx,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
