/* Predictions as JSON text: {"step", "predictions": [...], "warnings": [...]}, and a line break. */
#pragma once

#include <stdio.h>

#include "predict/predict_request.h"

/* An upper bound on the length of the response. */
size_t predict_response_most_bytes(const struct predict_request *request);

/* Runs the model on every example. Fails only with ERROR_STOPPED, soon after `*stop`, which may be
 * NULL, becomes true. It gives up early, too, once `out` has an error. */
bool predict_response_write(FILE *out, const struct predict_request *request,
                            const atomic_bool *stop, struct error *error);
