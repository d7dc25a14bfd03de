/* Deciding where a training run starts, from what its model directory holds. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "train/experiment.h"
#include "train/progress.h"
#include "train/reporter.h"
#include "train/saver.h"

struct start {
    struct checkpoint *checkpoint; /* to go on from, or NULL; the caller closes it */
    bool is_backup;
    bool replaces;     /* the directory is to be cleared, once the run is sure to start */
    bool own;          /* the run wrote it itself, so this is recovery */
    bool best_is_lost; /* no file has the weights that the checkpoint names as the best */
};

/* Whether the run has saved before, or its spec asks it to resume. */
bool resume_is_meant(const struct run_setup *setup);

/* Plans a training run, with the preprocessing and lineage of the save that it would resume from.
 */
struct experiment *resume_plan(const struct run_setup *setup, struct error *error);

/* Tells whether the run could start now, from headers alone, and whether it would
 * resume. It changes nothing. */
bool resume_check(const struct experiment *experiment, const struct run_setup *setup, bool *resumes,
                  struct error *error);

/* In a locked directory: applies `if_exists`, and finds the newest save that is
 * whole. Damaged ones are reported and set aside. */
bool resume_choose(struct start *start, const struct experiment *experiment,
                   const struct run_setup *setup, struct reporter *reporter, struct error *error);

/* Restores the checkpoint's stage, which is started, and `progress`. The data must be loaded. */
bool resume_restore(const struct start *start, const struct experiment *experiment,
                    struct progress *progress, struct reporter *reporter, struct error *error);

/* After that, and once the directory has its folders: writes the best weights again if their export
 * is gone, as it is when a damaged save has taken it along. */
bool resume_restore_best(const struct start *start, const struct experiment *experiment,
                         const char *model_dir, const struct progress *progress,
                         struct saver *saver, struct reporter *reporter, struct error *error);
