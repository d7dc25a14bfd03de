/* Completing the sources of a spec, before they are checked, where they have to do with text. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Keeps a table that is named like text from being taken for it. */
void text_source_disown(json_t *source);
