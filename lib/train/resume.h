/* Deciding where a training run starts, from what its model directory holds. */
#pragma once

#include "train/restore.h"

/* Whether the run has saved before, or its spec asks it to resume. */
bool resume_is_meant(const struct run_setup *setup);

/* Plans a training run, with the preprocessor and lineage of the save that it would resume from. */
struct experiment *resume_plan(const struct run_setup *setup, struct error *error);

/* Tells whether the run could start now, from headers alone, and whether it would
 * resume. It changes nothing. */
bool resume_check(const struct experiment *experiment, const struct run_setup *setup, bool *resumes,
                  struct error *error);

/* In a locked directory: applies `if_exists`, and finds the newest save that is
 * whole. Damaged ones are reported and set aside. */
bool resume_choose(struct start *start, const struct experiment *experiment,
                   const struct run_setup *setup, struct reporter *reporter, struct error *error);
