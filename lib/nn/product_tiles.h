/* Cutting a large matrix product into tiles of its result. The cut changes no bit of that. */
#pragma once

#include "kernels/kernels.h"

/* The tiles of a result of `m` by `n`: `wanted` or a few more, unless it is too small for that. */
size_t product_tiles(size_t m, size_t n, size_t wanted);

/* Computes one of them. */
void product_tile_run(const struct kernels *kernels, struct matmul product, size_t wanted,
                      size_t tile, float *scratch);
