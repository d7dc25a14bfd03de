/* Cutting a large matrix product into tiles of its result. The cut changes no bit of that. */
#pragma once

#include "nn/pass.h"

/* The tiles of a result of `m` by `n`: WIDE_TILES or more, unless it is too small for that. */
size_t product_tiles(size_t m, size_t n);

/* Computes those of the call's tiles that belong to the product, whose own are numbered from
 * `first_tile` on. The call's scratch must be that of a large matmul. */
void product_tiles_run(const struct call *call, struct matmul product, size_t first_tile);
