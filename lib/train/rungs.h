/* The rungs of successive halving: the steps at which a trial of a sweep is compared with others.
 *
 * With `count` rungs, the last is at a third of the run, the one before it at a ninth, and so on.
 * Each is moved to the next evaluation that the run makes anyway, so a trial is the same run as its
 * spec would be alone. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    RUNGS_MAX = 3,
    HALVING_FACTOR = 3,
};

struct experiment;

/* The step of a rung is 0 if the run does without it: because the next rung falls on the same
 * evaluation, or because that is the last of the run. */
void rungs_place(uint64_t steps[RUNGS_MAX], size_t count, const struct experiment *experiment);
