/* Generating with a graph on the CPU, in float32 at any precision. */
#pragma once

#include "base/decoder.h"
#include "nn/graph.h"

/* Borrows a built graph, whose parameters need their values only once the decoder runs. It is NULL
 * unless the graph ends in a loss over tokens, and only causal attention mixes its positions. */
struct decoder *graph_decoder_new(const struct graph *graph, const struct decoder_size *size,
                                  const struct kernels *kernels);
