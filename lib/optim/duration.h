/* Converts lengths that are given in examples, epochs or fractions of the run to steps. */
#pragma once

#include <stdint.h>

#include "base/keys.h"

/* The sizes that define those units. 0 stands for one that is not known. */
struct timebase {
    size_t batch_size;
    double steps_per_epoch;
    uint64_t total_steps;
};

/* The nearest whole number of steps, ties to even, and at least 1 unless the length is 0. Leaves
 * `*steps` alone, with its default, and returns false if the length is absent or its unit unknown.
 */
bool duration_steps(struct duration duration, const struct timebase *timebase, uint64_t *steps);

/* The name of the key that gave the duration, for an error: `name` with the suffix of its unit. */
struct key_path duration_key(const char *name, struct duration duration);
