/* What composite layers need of a dense layer. */
#pragma once

#include "nn/composite.h"

/* Takes the place of the layer's `units`, before it is built. */
void dense_set_size(struct node *node, struct dense_size size);
