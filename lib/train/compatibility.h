/* Whether a planned run may go on from a checkpoint that another spec may have written. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "train/experiment.h"

/* Fails with ERROR_CONFLICT, and names the key, unless the run has steps left after the checkpoint,
 * and has the same model, columns and held-out examples. `own` says that this run wrote it. */
bool resume_check_compatible(const struct experiment *experiment,
                             const struct checkpoint *checkpoint, const char *model_dir, bool own,
                             struct error *error);
