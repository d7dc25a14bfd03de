/* Runs a spec in the mode "train" or "train_and_eval", on the calling thread and its team. */
#pragma once

#include "train/setup.h"

bool trainer_run(const struct run_setup *setup, struct run_result *result, struct error *error);
