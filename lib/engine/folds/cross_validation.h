/* Cross-validation of any engine. It trains the models of all folds in step, so a run has one
 * curve, one best step and one checkpoint. The training metrics are those of the first fold's
 * model. */
#pragma once

#include "engine/engine.h"

/* For a spec with `folds`. */
struct engine *cross_validation_new(const struct engine_spec *spec, struct error *error);
