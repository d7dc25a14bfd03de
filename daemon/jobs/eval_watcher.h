/* The kind of job that evaluates continuously. It watches a model directory without holding a
 * thread, asks for one when there are checkpoints to score, and ends when no more will come. */
#pragma once

#include "daemon/jobs/kind.h"

extern const struct job_kind continuous_eval_kind;
/* The same for the folder of another trainer. Its model directory is its own. */
extern const struct job_kind foreign_eval_kind;
