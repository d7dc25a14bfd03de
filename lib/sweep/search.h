/* Choosing the point of each trial. It is a pure function of the sweep's spec, the trial's number,
 * the earlier points, and the losses of a number of earlier trials that the spec fixes too. So it
 * cannot depend on which trial happened to end first. Any thread. */
#pragma once

#include "spec/sweep_spec.h"

/* The trials before the one that is to be chosen. */
struct history {
    size_t count;
    const double *points; /* [count][parameter_count] */
    /* [search_trials_needed]. A loss is the trial's best value, with its sign turned if higher is
     * better. It is infinity for a trial that has failed. */
    const double *losses;
};

/* How many trials, from the first on, must have ended before trial `number` can be chosen. */
size_t search_trials_needed(const struct sweep_spec *sweep, size_t number);

/* Writes the point of trial `history->count`. Trials are exact, so a point that has been tried is
 * avoided. */
void search_choose(double *point, const struct sweep_spec *sweep, const struct history *history);

/* The random point number `index`, whatever the method of the search. */
void search_draw(double *point, const struct sweep_spec *sweep, size_t index);
