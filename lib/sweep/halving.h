/* Pruning by successive halving (Li et al., 2020), made repeatable.
 *
 * A trial goes on from a rung if its loss there is in the best third of those of the trials up to
 * its own number. Later trials do not count, even if they got there first. Earlier ones count even
 * if they have yet to arrive, so a trial may have to wait for them. Any thread. */
#pragma once

#include "spec/sweep_spec.h"
#include "train/rungs.h"

/* What a trial has shown at the rungs. Zeroed, it has reached none. */
struct rung_record {
    size_t settled;           /* so many rungs are behind it, or are out of its reach */
    double losses[RUNGS_MAX]; /* of the settled ones; NaN where it was not judged */
};

enum verdict {
    VERDICT_GO_ON,
    VERDICT_WAIT,
    VERDICT_PRUNE,
};

/* 0 for a sweep that does not prune. */
size_t halving_count_rungs(const struct sweep_spec *sweep);

/* The trial has reached a rung. Its `loss` is infinity if it has none. */
void halving_record(struct rung_record *record, size_t rung, double loss);
/* The trial has ended, and `loss` stands for the rungs that it has not reached. */
void halving_close(struct rung_record *record, double loss);

/* For trial `number`, which has not ended, at the last rung that it has reached. It waits only
 * while the trials that are missing there could change the verdict. */
enum verdict halving_judge(const struct rung_record *records, size_t number);
