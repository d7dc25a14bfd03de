/* The JSON Schema of a spec. It knows the built-in types, and not a program's own. */
#pragma once

#include <jansson.h>

/* A new reference. */
json_t *spec_schema(void);
