/* The memory that a whole run needs. It is the sum of what planning was measured to allocate and of
 * what the plan will allocate later. */
#pragma once

#include "base/meter.h"
#include "train/experiment.h"

/* `meter` has measured the planning of `experiment`, and is still running. */
struct run_need footprint_of(const struct experiment *experiment, const struct meter *meter);
