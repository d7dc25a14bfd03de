/* A toy engine of boosted decision stumps. Only traind-toy has it. */
#pragma once

#include "engine/engine.h"

extern const struct engine_type stumps_engine;
