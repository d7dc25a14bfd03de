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

/* Adds a dense layer with `factor` times as many units as `like`, an earlier node, has features. */
struct node *assembly_add_dense(const struct assembly *assembly, const char *name,
                                struct node *input, const struct node *like, size_t factor);
