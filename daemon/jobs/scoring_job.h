/* The kind of a job in the mode `predict`. It gets a copy of its weights at submission, so it
 * scores every row with the same ones, whatever becomes of the model or the job that they came
 * from. */
#pragma once

#include "daemon/jobs/kind.h"

extern const struct job_kind scoring_kind;
