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

bool warnings_have(const json_t *warnings, const json_t *message) {
    for (size_t i = 0; i < json_array_size(warnings); i++)
        if (json_equal(json_array_get(warnings, i), message))
            return true;
    return false;
}
