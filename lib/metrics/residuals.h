/* The residuals of a regressor, as docs/reference/report.md defines them. Any thread. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* A new object for `count` finite values in random order, at least one. Both arrays lack `offset`.
 */
json_t *residuals_describe(const float *actual, const float *predicted, size_t count, double offset,
                           struct error *error);
