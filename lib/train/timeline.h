/* When things happen in a run: the steps at which stages, epochs, evaluations and saves fall. */
#pragma once

#include "spec/spec.h"

/* Steps that recur: `origin` plus each multiple of period / divisions, rounded. An epoch is rarely
 * a whole number of steps, and rounding each multiple keeps the error from adding up. */
struct cadence {
    uint64_t origin;
    double period; /* 0 for never */
    double divisions;
};

/* How many of its steps are at or before `step`. */
uint64_t cadence_count(const struct cadence *cadence, uint64_t step);
/* Its first step after `step`, or UINT64_MAX. */
uint64_t cadence_next(const struct cadence *cadence, uint64_t step);
bool cadence_hits(const struct cadence *cadence, uint64_t step);

/* A stage's part of the run. */
struct span {
    uint64_t begin, end;
    struct timebase timebase; /* its `total_steps` is the stage's own length */
    struct cadence epochs, evals, checkpoints, keeps;
    uint64_t epochs_before; /* how many had ended by the step `epochs.origin` */
};

/* The epoch, from 1, of the update that follows `step`. */
uint64_t span_epoch(const struct span *span, uint64_t step);

/* Fills a span for each stage, given the `examples` that each trains on, and writes the defaults
 * that follow from them into the spec. */
bool timeline_plan(struct span *spans, struct spec *spec, const size_t *examples,
                   struct error *error);
