/* The report of a classifier or a regressor on one of its evaluation sets: how good it is, where it
 * errs, and what it relies on. docs/reference/report.md describes it. Any thread that may block. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "train/setup.h"

/* `setup` has the spec of the job, and needs only an opener and a control besides. `split` is NULL
 * for the one that chose the job's best weights. It gives a new object. */
json_t *report_make(const struct run_setup *setup, const struct checkpoint *checkpoint,
                    const char *split, struct error *error);
