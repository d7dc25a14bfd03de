/* Low-rank adapters on the dense layers of a composite. */
#pragma once

#include "nn/composite.h"

/* Adds an adapter to `dense`, the part that was added last, if the model's `lora` asks for one.
 * Returns the node that stands for the layer from then on. The layer's units are shared evenly
 * among the `count` `projections`, each of which has a name and an adapter of its own. */
struct node *lora_attach(const struct assembly *assembly, struct node *dense,
                         const char *const *projections, size_t count);
