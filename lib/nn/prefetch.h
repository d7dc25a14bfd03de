/* Plans prefetches, which hide the wait for memory and change no result. An instruction that
 * computes for long prefetches what the short ones after it, and the next long one, will use. */
#pragma once

#include "nn/plan.h"

/* How many bytes of the batch's buffers prefetching keeps in cache during a phase, for each row of
 * a group. */
size_t prefetch_row_bytes(const struct plan *plan, const struct phase *phase);

/* Gives the phase's instructions their prefetches, once its group size is known. Its local buffers
 * are prefetched only if they `overflow` the cache. */
void prefetch_plan(struct plan *plan, const struct phase *phase, bool overflow);
