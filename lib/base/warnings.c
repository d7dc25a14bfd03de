/* Adding to warnings. Any thread that owns the array. */
#include "base/warnings.h"

#include <stdio.h>

#include "base/json.h"

void warnings_vadd(json_t *warnings, const char *format, va_list arguments) {
    char message[960];
    vsnprintf(message, sizeof message, format, arguments);
    json_array_append_new(warnings, json_text(message));
}

void warnings_add(json_t *warnings, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    warnings_vadd(warnings, format, arguments);
    va_end(arguments);
}
