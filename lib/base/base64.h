/* Base64, in the standard or the URL-safe alphabet. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Accepts line breaks, missing padding and a data URL's prefix. `out` must be as long as `text`. */
bool base64_decode(unsigned char *out, size_t *size, const char *text);
