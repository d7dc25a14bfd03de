/* Hiding the wait for memory. An instruction that computes for long prefetches, meanwhile, what the
 * light ones after it and the next such one will use. */
#pragma once

#include "nn/plan.h"

/* For one row: the batch's buffers that a phase has in cache on that account. */
size_t prefetch_row_bytes(const struct plan *plan, const struct phase *phase);

/* Fills in the phase's instructions, once its group size is known. Unless its local buffers
 * `overflow` the cache, they are left out. */
void prefetch_plan(struct plan *plan, const struct phase *phase, bool overflow);
