/* The table of engines. It is alone in this file so that a test can link a daemon with a table of
 * its own; see tests/toy. */
#include "engine/engine.h"
#include "engine/ensemble/ensemble.h"
#include "engine/network/network.h"
#include "engine/trees/trees.h"

const struct engine_type *const engine_types[] = {&network_engine, &trees_engine, &ensemble_engine,
                                                  NULL};
