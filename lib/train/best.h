/* Choosing the best checkpoint in continuous evaluation, and warning of a training run that will
 * have no best. A trainer's own record of its best is in progress.h. */
#pragma once

#include "train/experiment.h"

/* Takes a continuous evaluator's `results` for a checkpoint into `*best`, which is NULL or as
 * progress_best gives it. The metric is the first that the results have of these: `trainer.best`
 * in `spec`, the same in `trained_with`, which is the checkpoint's spec, and the first set's loss.
 */
void best_update(json_t **best, json_t *results, uint64_t step, const struct spec *spec,
                 const json_t *trained_with);

/* The warning for a training run that does without the validation which it would have had by
 * default, and so has no best. NULL for any other. */
const char *best_absence_warning(const struct experiment *experiment);

/* Whether a stage's scores cannot be compared with those of the stage `before`, because only one of
 * the two is evaluated on conversations. */
bool best_starts_anew(const struct stage_spec *stage, const struct stage_spec *before);
