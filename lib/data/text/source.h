/* Completing the sources of a spec, before they are checked, where they have to do with text. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Makes `source`, if it has a path and names no format, one of the format of `from`, with those
 * settings of it that it leaves out. Does nothing unless `from` is of the format `text`. */
void text_source_inherit(json_t *source, const json_t *from);

/* Keeps a table that is named like text from being taken for it. */
void text_source_disown(json_t *source);
