/* Reading the tensors of a checkpoint or an export into an engine, or into host memory. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "engine/engine.h"

/* Fails with ERROR_CONFLICT, and says how they differ, unless the file's weights have exactly the
 * names, types and shapes of a built engine's. Weights that grow take on the file's shapes first.
 */
bool checkpoint_match_weights(const struct checkpoint *checkpoint, struct engine *engine,
                              struct error *error);
/* Does the same for a started engine, and then sets its weights. */
bool checkpoint_load_weights(const struct checkpoint *checkpoint, struct engine *engine,
                             struct error *error);

/* Sets a part of the state other than the weights, if the file has every tensor of it with the same
 * type and shape. `*found` tells whether it has. */
bool checkpoint_load_state(const struct checkpoint *checkpoint, struct engine *engine,
                           enum state_part part, bool *found, struct error *error);
/* The same for tensors whose `data` is host memory. */
bool checkpoint_load_tensors(const struct checkpoint *checkpoint, const struct tensor_list *tensors,
                             bool *found, struct error *error);
