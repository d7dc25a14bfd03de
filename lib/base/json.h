/* What jansson leaves to its users. It answers NULL for NaN and for invalid UTF-8, which would
 * silently drop a value; these never do. Each returns a new reference. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/shape.h"

/* A number, or null for NaN and infinity. */
json_t *json_measure(double value);
/* And back: NaN for all that is not a number. */
double json_measure_value(const json_t *value);

/* A string, with "?" for each byte that is not UTF-8; null for NULL. */
json_t *json_text(const char *text);

json_t *json_size(size_t value);
json_t *json_shape(const struct shape *shape);

/* {string: its index}, for an array of strings. */
json_t *json_index(const json_t *strings);

/* {"code", "message", "param", "hint"}, the last two null where empty. */
json_t *json_error(const struct error *error);

/* Compact text in which every number is as short as it can be and still reads back exactly: 0.1,
 * not 0.10000000000000001. With `indent`, one member a line. The caller frees it. */
char *json_print(const json_t *value, bool indent);
