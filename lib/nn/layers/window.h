/* The geometry that convolutions and pools share. */
#pragma once

#include "nn/layer.h"

enum padding {
    PADDING_SAME,
    PADDING_VALID,
    PADDING_HALF, /* half the window on both sides, as PyTorch's models pad */
};

extern const char *const padding_names[];

enum {
    WINDOW_SIDE_MAX = 1024
};

/* The state of a pool, and the start of a convolution's. */
struct sliding {
    size_t size[2], stride[2];
    enum padding padding;
    struct window window; /* set by window_build */
};

/* The keys of a pool, and the default of its stride. */
extern const struct key pool_keys[];
bool pool_complete(struct node *node, json_t *object, struct error *error);

/* Lays the window over the node's input and sets the node's shape, with the input's channels.
 * `size_key` is the key to blame if it does not fit. */
bool window_build(struct node *node, struct sliding *sliding, const char *size_key,
                  struct error *error);

/* The operations of a pool. One that has no keys is global: it leaves only the last axis. */
bool pool_build(struct node *node, struct param_list *params, struct error *error);
void pool_schedule(const struct node *node, struct node_schedule *schedule);
size_t pool_tiles(const struct node *node, enum pass pass, const struct call *call);
/* The pixels of y or of dx that a call of that pass writes. */
struct slice pool_pixels(const struct node *node, enum pass pass, const struct call *call);

/* ONNX's convolutions and pools want the channels first, so each stands between two transposes,
 * which runtimes cancel against their neighbours'. The first function transposes the node's input.
 * The second gives the last operator, whose output is `y`, the node's window, and transposes `y`.
 */
const char *window_onnx_input(struct onnx_builder *b, const struct node *node, const char *x);
const char *window_onnx_output(struct onnx_builder *b, const struct node *node, const char *y);

/* Adds a global pool to an ONNX graph, as the reduction `op`. */
const char *pool_onnx_global(struct onnx_builder *b, const struct node *node, const char *op,
                             const char *x);
