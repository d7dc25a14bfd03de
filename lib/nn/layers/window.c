/* The geometry that convolutions and pools share, with Flax's conventions. */
#include "nn/layers/window.h"

#include <string.h>

#include "base/memory.h"

const char *const padding_names[] = {"same", "valid", "half", NULL};

const struct key pool_keys[] = {
    {"size", KEY_PAIR, offsetof(struct sliding, size), "the window's height and width",
     .fallback = "2", .min = 1, .max = WINDOW_SIDE_MAX},
    {"stride", KEY_PAIR, offsetof(struct sliding, stride), "the step between windows", .min = 1,
     .max = WINDOW_SIDE_MAX},
    {"padding", KEY_CHOICE, offsetof(struct sliding, padding), "whether windows pass the edges",
     .fallback = "\"valid\"", .choices = padding_names},
    {0},
};

bool pool_complete(struct node *node, json_t *object, struct error *error) {
    (void)error;
    struct sliding *pool = node->state;
    if (pool->stride[0])
        return true;
    memcpy(pool->stride, pool->size, sizeof pool->stride);
    json_object_set_new(object, "stride", json_deep_copy(json_object_get(object, "size")));
    return true;
}

bool window_build(struct node *node, struct sliding *sliding, const char *size_key,
                  struct error *error) {
    const struct shape *in = &node->inputs[0]->shape;
    if (in->rank != 2 && in->rank != 3)
        return fail_key(error, node->path.text, "",
                        "%s needs inputs of shape [height, width, channels] or [height, width], "
                        "but \"%s\" gives %s",
                        node->type->name, node->inputs[0]->name, shape_text(in).text);

    size_t out[2], before[2] = {0, 0};
    for (size_t axis = 0; axis < 2; axis++) {
        size_t side = in->dims[axis], size = sliding->size[axis], stride = sliding->stride[axis];
        if (sliding->padding == PADDING_SAME) {
            out[axis] = size_div_up(side, stride);
            /* An odd amount of padding has its extra row or column at the end. */
            before[axis] = (size_max((out[axis] - 1) * stride + size, side) - side) / 2;
        } else if (sliding->padding == PADDING_HALF) {
            before[axis] = size / 2;
            out[axis] = (side + 2 * before[axis] - size) / stride + 1;
        } else if (size <= side) {
            out[axis] = (side - size) / stride + 1;
        } else {
            return fail_key(error, node->path.text, size_key,
                            "a window of %zu by %zu does not fit inputs of shape %s",
                            sliding->size[0], sliding->size[1], shape_text(in).text);
        }
    }
    sliding->window = (struct window){
        .in_h = in->dims[0],
        .in_w = in->dims[1],
        .channels = in->rank == 3 ? in->dims[2] : 1,
        .out_h = out[0],
        .out_w = out[1],
        .size_h = sliding->size[0],
        .size_w = sliding->size[1],
        .stride_h = sliding->stride[0],
        .stride_w = sliding->stride[1],
        .pad_top = before[0],
        .pad_left = before[1],
    };
    node->shape = (struct shape){3, {out[0], out[1], sliding->window.channels}};
    return true;
}

/* To the kernels, the example is an image of one row that a single window covers. */
static bool cover_example(struct node *node, struct window *window, struct error *error) {
    const struct shape *in = &node->inputs[0]->shape;
    if (in->rank < 2)
        return fail_key(error, node->path.text, "",
                        "%s needs inputs with an axis before the channels, but \"%s\" gives %s",
                        node->type->name, node->inputs[0]->name, shape_text(in).text);
    size_t channels = shape_last(in), positions = shape_size(in) / channels;
    *window = (struct window){
        .in_h = 1,
        .in_w = positions,
        .channels = channels,
        .out_h = 1,
        .out_w = 1,
        .size_h = 1,
        .size_w = positions,
        .stride_h = 1,
        .stride_w = 1,
    };
    node->shape = (struct shape){1, {channels}};
    return true;
}

bool pool_build(struct node *node, struct param_list *params, struct error *error) {
    (void)params;
    struct sliding *pool = node->state;
    return node->type->keys ? window_build(node, pool, "size", error)
                            : cover_example(node, &pool->window, error);
}

void pool_schedule(const struct node *node, struct node_schedule *schedule) {
    const struct window *window = &((const struct sliding *)node->state)->window;
    schedule->flops = (double)node_size(node) * (double)(window->size_h * window->size_w);
    if (schedule->wide)
        schedule->tilings[PASS_FORWARD] = schedule->tilings[PASS_BACKWARD] =
            (struct tiling){{"by pixels"}};
}

static size_t count_pixels(const struct node *node, enum pass pass, const struct call *call) {
    const struct window *w = &((const struct sliding *)node->state)->window;
    return size_mul(call->rows, pass == PASS_FORWARD ? w->out_h * w->out_w : w->in_h * w->in_w);
}

size_t pool_tiles(const struct node *node, enum pass pass, const struct call *call) {
    return size_min(count_pixels(node, pass, call), (size_t)2 * WIDE_TILES);
}

struct slice pool_pixels(const struct node *node, enum pass pass, const struct call *call) {
    const struct slice all = {0, count_pixels(node, pass, call)};
    return call->schedule->wide ? slice_of(all, call->tile, pool_tiles(node, pass, call)) : all;
}

const char *window_onnx_input(struct onnx_builder *b, const struct node *node, const char *x) {
    const struct shape *in = &node->inputs[0]->shape;
    if (in->rank == 2)
        return onnx_reshape(b, x, &(struct shape){3, {1, in->dims[0], in->dims[1]}});
    return onnx_transpose(b, x, 0, 3, 1, 2);
}

static size_t padding_after(size_t in, size_t out, size_t size, size_t stride, size_t before) {
    return size_max((out - 1) * stride + size, before + in) - (before + in);
}

const char *window_onnx_output(struct onnx_builder *b, const struct node *node, const char *y) {
    const struct window *w = &((const struct sliding *)node->state)->window;
    onnx_set_ints(b, "kernel_shape", w->size_h, w->size_w);
    onnx_set_ints(b, "strides", w->stride_h, w->stride_w);
    onnx_set_ints(b, "pads", w->pad_top, w->pad_left,
                  padding_after(w->in_h, w->out_h, w->size_h, w->stride_h, w->pad_top),
                  padding_after(w->in_w, w->out_w, w->size_w, w->stride_w, w->pad_left));
    return onnx_transpose(b, y, 0, 2, 3, 1);
}

const char *pool_onnx_global(struct onnx_builder *b, const struct node *node, const char *op,
                             const char *x) {
    static const int64_t axes[RANK_MAX] = {1, 2, 3, 4, 5, 6, 7, 8};
    const char *y =
        onnx_op(b, op, x, onnx_vector(b, ONNX_INT64, axes, node->inputs[0]->shape.rank - 1));
    onnx_set_int(b, "keepdims", 0);
    return y;
}
