/* What composite layers need of a dense layer. */
#pragma once

#include "nn/node.h"

/* Makes the layer's `units` a factor: when it is built, it gets that many units for each feature of
 * `like`, an earlier node. */
void dense_scale_units(struct node *node, const struct node *like);
