/* The engines of traind-toy. This file takes the place of lib/engine/table.c. */
#include "engine/network/network.h"
#include "stumps.h"

const struct engine_type *const engine_types[] = {&network_engine, &stumps_engine, NULL};
