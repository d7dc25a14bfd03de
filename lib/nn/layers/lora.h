/* Low-rank adapters on the dense layers of a composite. */
#pragma once

#include "nn/composite.h"

/* Some adjacent units of a dense layer, which have a name and an adapter of their own. */
struct projection_share {
    const char *name;
    size_t shares; /* of the layer's units, which the projections divide among them */
};

/* Adds an adapter for each of the `projections` of `dense`, the part that was added last, as far as
 * the model's `lora` asks for them. Returns the node that stands for the layer from then on. */
struct node *lora_attach(const struct assembly *assembly, struct node *dense,
                         const struct projection_share *projections, size_t count);
/* The same for a layer that is one projection, under its own name. */
struct node *lora_attach_whole(const struct assembly *assembly, struct node *dense);
