/* How long a planned run will take. It is only ever shown: no spec and no result depends on it. */
#pragma once

#include "train/experiment.h"

/* The time of all its steps and evaluations, from the first step and without early stopping, if its
 * workers have `max_threads` to themselves. NaN if the engine of any stage cannot tell. */
double estimate_seconds(const struct experiment *experiment, size_t max_threads);
