/* Warnings, as a JSON array of messages. */
#pragma once

#include <jansson.h>
#include <stdarg.h>

#include "base/error.h"

/* Appends a message, cut to about a thousand bytes. Bytes that are not UTF-8 become "?". */
void warnings_add(json_t *warnings, const char *format, ...) PRINTF_LIKE(2, 3);
void warnings_vadd(json_t *warnings, const char *format, va_list arguments) PRINTF_LIKE(2, 0);

bool warnings_have(const json_t *warnings, const json_t *message);
