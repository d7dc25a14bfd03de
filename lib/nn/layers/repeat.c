/* A list of layers, several times over. graph_read.c reads the rounds; this node follows them. */
#include "nn/layers/repeat.h"

#include "nn/graph.h"

static const struct key keys[] = {
    {"count", KEY_SIZE, offsetof(struct repeat, count), "the number of rounds", .required = true,
     .min = 1, .max = LAYERS_MAX},
    {"layers", KEY_LIST, offsetof(struct repeat, layers), "the layers of each round",
     .required = true, .min = 1, .max = LAYERS_MAX},
    {0},
};

const struct layer_type repeat_layer = {
    .name = "repeat",
    .keys = keys,
    .state_size = sizeof(struct repeat),
    .build = layer_build_same_shape,
    .write_onnx = layer_write_identity,
};
