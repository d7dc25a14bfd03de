/* Layers that are made of other layers. When the spec is read, such a layer's `expand` adds its
 * parts to the graph, and its own node then follows them as a view of the last. So only the parts
 * compute anything, and only they need a form in ONNX. */
#pragma once

#include "nn/graph.h"

/* What parts are added to. */
struct assembly {
    struct graph *graph;
    const char *name; /* the prefix of the parts' names */
    const char *path; /* in the spec, for their errors */
};

/* Adds a part with the default settings, but for `options`, which it takes and which may be NULL.
 * They must be valid, and hold no text or list. */
struct node *assembly_add(const struct assembly *assembly, const char *name,
                          const struct layer_type *type, struct node *input, json_t *options);

/* The size of a dense part: `units`, or with `like`, an earlier node, so many for each of its
 * features, or for each `like_features` of them. */
struct dense_size {
    size_t units;
    const struct node *like;
    size_t like_features;
};

struct node *assembly_add_dense(const struct assembly *assembly, const char *name,
                                struct node *input, struct dense_size size, bool use_bias);
