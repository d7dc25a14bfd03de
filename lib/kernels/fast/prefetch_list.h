/* Working through a caller's prefetch list, a few cache lines at a time. */
#pragma once

#include "kernels/fast/fast.h"

/* Takes up to `floats` off the list, all from one array. */
INLINE struct prefetch_range prefetch_list_take(struct prefetch_list *prefetches, size_t floats) {
    if (!prefetches || prefetches->count == 0)
        return (struct prefetch_range){0};
    struct prefetch_range *last = &prefetches->items[prefetches->count - 1];
    struct prefetch_range taken = {last->values, size_min(floats, last->count)};
    last->values += taken.count;
    last->count -= taken.count;
    prefetches->count -= last->count == 0;
    return taken;
}
