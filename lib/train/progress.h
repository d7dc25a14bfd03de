/* How far a run has come. Together with the tensors, this is all that a checkpoint needs for the
 * run to go on as if it had not stopped. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "spec/trainer_spec.h"

struct progress {
    uint64_t step, total_steps;
    double rate;           /* the learning rate of the last update */
    uint64_t position;     /* examples drawn from the training data */
    uint64_t loop_begin;   /* the step at which the loop in hand began */
    bool loop_end_pending; /* a loop has ended, and its evaluation and checkpoint are still due */
    json_t *logs;          /* the latest metrics, by split */

    uint64_t best_step; /* 0 until there is a best */
    double best_value;
    json_t *best_metrics;   /* by evaluation set; NULL after a save that did not keep them */
    json_t *best_breakdown; /* the stage's, or NULL */

    /* Early stopping measures from the last value that was better by more than `min_delta`. */
    double reference;
    size_t stale_evals;
    bool stopped_early;
};

void progress_init(struct progress *progress);
void progress_done(struct progress *progress);

/* The first gives a new reference. The second forgets a best that was chosen by another metric than
 * `trainer`'s. */
json_t *progress_to_json(const struct progress *progress, const struct trainer_spec *trainer);
bool progress_from_json(struct progress *progress, const json_t *json, uint64_t step,
                        const struct trainer_spec *trainer);

/* What progress_from_json would find as the best step, by whichever metric. */
uint64_t progress_stored_best_step(const json_t *json);

/* Records an evaluation's results, and updates the best. `may_stop` lets them count for early
 * stopping. */
void progress_record_results(struct progress *progress, json_t *results,
                             const struct trainer_spec *trainer, bool may_stop);

/* Keeps a copy of the breakdown of an evaluation that is the best. */
void progress_set_breakdown(struct progress *progress, const json_t *breakdown);
void progress_forget_best(struct progress *progress);

/* {"step", "metric", "value", "metrics"} and the members of its breakdown, or NULL. A new
 * reference. */
json_t *progress_best(const struct progress *progress, const struct trainer_spec *trainer);

/* The latest metrics in one object: the training loop's by name, the others as "val/loss". */
json_t *progress_metrics(const struct progress *progress);
