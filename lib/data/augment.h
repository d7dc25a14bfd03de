/* Random changes to the images of a training batch. Each is a function of the step's stream and the
 * row's position in the whole batch, so any thread may make any row. */
#pragma once

#include <stdint.h>

#include "base/keys.h"
#include "base/shape.h"

struct augment {
    bool flip;
    size_t pad;
    double mixup; /* alpha, or 0 */
};

extern const struct key augment_keys[];

static inline bool augment_is_on(const struct augment *augment) {
    return augment->flip || augment->pad || augment->mixup;
}

/* Checks that it suits inputs of `shape`. `path` is its place in the spec. */
bool augment_check(const struct augment *augment, const struct shape *shape, const char *path,
                   struct error *error);

/* Flips and shifts an image of `shape` in place. */
void augment_move(float *image, const struct augment *augment, const struct shape *shape,
                  uint64_t stream, size_t row);

/* Returns the mixup weight of the row's own example, a draw from Beta(alpha, alpha). */
float augment_share(const struct augment *augment, uint64_t stream, size_t row);

/* own = share * own + (1 - share) * other. */
void augment_mix(float *restrict own, const float *restrict other, float share, size_t count);
