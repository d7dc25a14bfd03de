/* Cuts an image into squares, row by row, and gives each a vector. It is a convolution whose stride
 * is its size. */
#include "nn/layers/convolution.h"

struct patches {
    struct sliding sliding; /* first, as in any convolution */
    size_t side, width;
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
    patches->sliding =
        (struct sliding){.size = {side, side}, .stride = {side, side}, .padding = PADDING_VALID};
    if (!window_build(node, &patches->sliding, "patch", error))
        return false;
    const struct window *window = &patches->sliding.window;
    if (window->in_h % side != 0 || window->in_w % side != 0)
        return fail_key(error, node->path.text, "patch",
                        "must divide the height and the width of the inputs, which are %zu by %zu",
                        window->in_h, window->in_w);
    node->shape = (struct shape){2, {window->out_h * window->out_w, patches->width}};
    convolution_add_params(node, params, patches->width, true);
    return true;
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const size_t *image = node->inputs[0]->shape.dims,
                 *kernel = node->params[CONVOLUTION_KERNEL]->shape.dims;
    const size_t side = kernel[0], line = side * kernel[2];
    const char *grid =
        onnx_reshape(b, x[0], &(struct shape){4, {image[0] / side, side, image[1] / side, line}});
    const char *list = onnx_reshape(b, onnx_transpose(b, grid, 0, 1, 3, 2, 4),
                                    &(struct shape){2, {node->shape.dims[0], side * line}});
    const char *matrix = onnx_op(b, "Reshape", onnx_weight(b, node->params[CONVOLUTION_KERNEL]),
                                 onnx_ints(b, -1, kernel[3]));
    const char *y = onnx_op(b, "MatMul", list, matrix);
    return onnx_op(b, "Add", y, onnx_weight(b, node->params[CONVOLUTION_BIAS]));
}

const struct layer_type patch_embedding_layer = {
    .name = "patch_embedding",
    .keys = keys,
    .state_size = sizeof(struct patches),
    .build = build,
    .write_onnx = write_onnx,
    .cpu.schedule = convolution_schedule,
    .cpu.tiles = convolution_tiles,
    .cpu.passes = {[PASS_PREPARE] = convolution_prepare,
                   [PASS_FORWARD] = convolution_forward,
                   [PASS_BACKWARD] = convolution_backward},
};
