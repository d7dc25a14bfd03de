/* JSON helpers. Any thread. */
#include "base/json.h"

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

json_t *json_measure(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

double json_measure_value(const json_t *value) {
    return json_is_number(value) ? json_number_value(value) : NAN;
}

json_t *json_text(const char *text) {
    if (!text)
        return json_null();
    json_t *string = json_string(text);
    if (string)
        return string;

    /* Let jansson judge each character, so that the two can never disagree. */
    char *clean = text_new("%s", text);
    for (char *at = clean; *at;) {
        unsigned char lead = (unsigned char)*at;
        size_t length = strnlen(at, lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4);
        json_t *character = json_stringn(at, length);
        if (character)
            at += length;
        else
            *at++ = '?';
        json_decref(character);
    }
    string = json_string(clean);
    free(clean);
    return string;
}

json_t *json_size(size_t value) {
    return json_integer(value > INT64_MAX ? INT64_MAX : (json_int_t)value);
}

json_t *json_shape(const struct shape *shape) {
    json_t *dims = json_array();
    for (size_t i = 0; i < shape->rank; i++)
        json_array_append_new(dims, json_size(shape->dims[i]));
    return dims;
}

json_t *json_error(const struct error *error) {
    return json_pack("{s:s, s:o, s:o, s:o}", "code", error_code_name(error->code), "message",
                     json_text(error->message), "param",
                     json_text(*error->param ? error->param : NULL), "hint",
                     json_text(*error->hint ? error->hint : NULL));
}

/* Copies the real number in `token` to `out`, in fewer digits if they read back the same. */
static size_t shorten_real(char *out, const char *token, size_t length) {
    double value = strtod(token, NULL);
    char shorter[32];
    for (int digits = 15; digits < 17; digits++) {
        text_format(shorter, sizeof shorter, "%.*g", digits, value);
        bool still_real = strpbrk(shorter, ".e") && !strchr(shorter, ',');
        if (still_real && strlen(shorter) < length && strtod(shorter, NULL) == value) {
            token = shorter;
            length = strlen(shorter);
            break;
        }
    }
    memmove(out, token, length);
    return length;
}

char *json_print(const json_t *value, bool indent) {
    /* jansson 2.14 prints every real with 17 digits, so they are trimmed afterwards, in place. */
    enum {
        SHORT_ENOUGH = 16
    };
    char *text = json_dumps(value, JSON_ENCODE_ANY | (indent ? JSON_INDENT(2) : JSON_COMPACT));
    if (!text)
        abort();
    char *out = text;
    for (const char *in = text; *in;) {
        size_t length = strspn(in, "-+.e0123456789");
        if (length > SHORT_ENOUGH && memchr(in, '.', length)) {
            out += shorten_real(out, in, length);
            in += length;
            continue;
        }
        if (*in == '"')
            for (length = 1; in[length++] != '"';)
                length += in[length - 1] == '\\';
        length += length == 0;
        memmove(out, in, length);
        out += length;
        in += length;
    }
    *out = '\0';
    return text;
}
