/* The two modes that train. */
#pragma once

#include "train/setup.h"

bool trainer_run(const struct run_setup *setup, struct run_result *result, struct error *error);
