/* Recomputing activations (Chen et al., 2016), as a rewriting of a program that trains.
 *
 * The forward pass is cut into stretches, and only what crosses a cut is held. A stretch runs a
 * second time just before the backward pass needs it. Every phase keeps its instructions and the
 * size of its groups, so no bit of the result changes. */
#pragma once

#include "nn/program.h"

/* It leaves alone a program whose forward pass changes some state, as batch norm does. */
void recompute_apply(struct program *program);
