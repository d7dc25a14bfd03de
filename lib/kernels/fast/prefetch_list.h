/* Running a caller's errands a few cache lines at a time. */
#pragma once

#include "kernels/fast/fast.h"

/* Takes up to `floats` off the list, all from one array. */
INLINE struct errand errands_take(struct errands *errands, size_t floats) {
    if (!errands || errands->count == 0)
        return (struct errand){0};
    struct errand *last = &errands->items[errands->count - 1];
    struct errand taken = {last->values, size_min(floats, last->count)};
    last->values += taken.count;
    last->count -= taken.count;
    errands->count -= last->count == 0;
    return taken;
}
