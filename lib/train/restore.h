/* Putting a run back into the state of the save that train/resume.h has chosen. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "train/experiment.h"
#include "train/progress.h"
#include "train/reporter.h"
#include "train/saver.h"

/* Where a run starts. */
struct start {
    struct checkpoint *checkpoint; /* to go on from, or NULL; the caller closes it */
    bool is_backup;
    bool replaces;     /* the directory is to be cleared, once the run is sure to start */
    bool own;          /* the run wrote it itself, so this is recovery */
    bool best_is_lost; /* no file has the weights that the checkpoint names as the best */
};

/* Sets `best_is_lost` for a start that has a checkpoint. */
bool restore_look_for_best(struct start *start, const char *model_dir, struct error *error);

/* Restores the checkpoint's stage, which is started, and `progress`. The data must be loaded. */
bool restore_run(const struct start *start, const struct experiment *experiment,
                 struct progress *progress, struct reporter *reporter, struct error *error);

/* After that, and once the directory has its folders: writes the best weights again if their export
 * is gone, as it is when it was set aside with a damaged save. */
bool restore_best_export(const struct start *start, const struct experiment *experiment,
                         const char *model_dir, const struct progress *progress,
                         struct saver *saver, struct reporter *reporter, struct error *error);
