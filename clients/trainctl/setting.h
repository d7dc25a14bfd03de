/* Changes to a spec from the command line, such as model.layers[2].units=64. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* `setting` is PATH=VALUE. The value is JSON, or else text. A list's index is `[2]` or `.2`, and
 * the one after its last appends. Missing objects and lists are made, also on failure. */
bool setting_apply(json_t *spec, const char *setting, struct error *error);
