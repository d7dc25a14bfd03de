/* A field of the batch, as a node. Its state is the field's index, and its forward pass reads the
 * field as numbers. */
#pragma once

#include "nn/pass.h"

/* Runs in place of the forward pass for the readers that take the field as ids. */
pass_function field_layer_read_ids;
