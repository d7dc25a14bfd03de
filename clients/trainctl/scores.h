/* Printing a job's scores. Those of its best weights come first, since predict and export use these
 * weights. The job's `metrics` are only its last rows. */
#pragma once

#include "output.h"

bool scores_has_best(const json_t *job);

/* The best weights' scores on every split, as "best at step 50: val (loss 0.25, auc 0.9)". The job
 * must have a best. */
struct phrase scores_of_best(const json_t *job);

/* One split's scores, short enough for a list. They are those of the best weights, or else of the
 * last evaluation. */
struct phrase scores_in_brief(const json_t *job);

/* These print a line for each split, and return how many lines that made. */
size_t scores_show_best(const json_t *job);
size_t scores_show_splits(const char *prefix, json_t *splits);

/* Prints a table of an ensemble's members, and one of the folds, if the job has any. */
void scores_show_breakdown(const json_t *job);
