/* Predictions as JSON text: {"step", "predictions": [...], "warnings": [...]}, and a line break. */
#pragma once

#include <stdio.h>

#include "predict/predict_request.h"

/* No answer to `question` is longer. */
size_t answer_most_bytes(const struct question *question);

/* Runs the model on every example. Fails only with ERROR_STOPPED, soon after `*stop`, which may be
 * NULL, becomes true. It gives up early, too, once `out` has an error. */
bool answer_write(FILE *out, const struct question *question, const atomic_bool *stop,
                  struct error *error);
