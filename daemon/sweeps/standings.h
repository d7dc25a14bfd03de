/* What a sweep knows of its trials: the point of each, its losses at the rungs and at its end, and
 * which is the best. All of it can be rebuilt from the store, in any order.
 *
 * It belongs to the loop. But a point never changes once its trial is added, nor a loss once its
 * trial has ended, so the next trial can be chosen from them on another thread. */
#pragma once

#include "daemon/store/read_trials.h"
#include "sweep/halving.h"
#include "sweep/search.h"

#define NO_TRIAL SIZE_MAX

struct standings {
    const struct sweep_spec *spec; /* borrowed */
    size_t count, ended, failed;
    size_t ended_in_order; /* the trials before this one have all ended */
    size_t best;           /* of those that have succeeded, or NO_TRIAL */
    size_t first_failed;   /* or NO_TRIAL */

    /* By trial. */
    double *points;
    double *losses; /* NaN until it has ended */
    struct rung_record *rungs;
};

void standings_init(struct standings *standings, const struct sweep_spec *spec);
void standings_done(struct standings *standings);

/* These three ignore a trial that the spec has no place for. */
void standings_add(struct standings *standings, const struct trial_row *trial);
void standings_note_rung(struct standings *standings, size_t trial, const json_t *event_fields);
/* For a trial that is done, after all its rungs. Returns the trial that can no longer win because
 * of it, which may be itself or NO_TRIAL. */
size_t standings_end(struct standings *standings, const struct trial_row *trial);

/* The trial's best value so far as a loss. It is infinity if it has none, or will not succeed. */
double standings_loss_of(const struct standings *standings, const struct trial_row *trial);

/* Whether trials that differ only in that parameter all have exactly the same loss, and there are
 * such. It is false for a large sweep, since it compares every pair. */
bool standings_show_no_effect(const struct standings *standings, size_t parameter);

/* Whether there is a further trial, and all that it depends on has ended. */
bool standings_allow_next(const struct standings *standings);
