/* The dynamic loss scale, which keeps small gradients within float16's range. It grows until they
 * overflow, and an update whose gradients have overflowed is skipped. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    LOSS_SCALE_FIRST = 32768,
    LOSS_SCALE_PERIOD = 2000
};

struct loss_scale {
    float factor;
    int64_t finite_steps; /* since it last changed */
};

static inline void loss_scale_adjust(struct loss_scale *scale, bool finite) {
    if (!finite) {
        *scale = (struct loss_scale){fmaxf(scale->factor / 2, 1)};
    } else if (++scale->finite_steps >= LOSS_SCALE_PERIOD) {
        float doubled = 2 * scale->factor;
        *scale = (struct loss_scale){isfinite(doubled) ? doubled : scale->factor};
    }
}
