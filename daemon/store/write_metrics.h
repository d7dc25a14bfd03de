/* Adding and withdrawing metrics rows, with the spans that sum them up (see series.h). For the
 * store's thread, inside a transaction. */
#pragma once

#include "daemon/store/database.h"
#include "train/events.h"

/* Stores the row that `event` carries, unless the split has one at that step. Past the bound on
 * rows, old ones are thinned. */
void write_metrics_row(struct database *database, int64_t job, const char *split,
                       const struct event *event);

/* Removes the job's rows past a step, and returns how many there were. */
int64_t write_metrics_withdrawal(struct database *database, int64_t job, int64_t after_step);

/* Removes the split's row of one step, if it has one. */
void write_metrics_removal(struct database *database, int64_t job, const char *split, int64_t step);
