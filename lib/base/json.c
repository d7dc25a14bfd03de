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

const char *json_member_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

bool json_members_equal(const json_t *a, const json_t *b, const char *key) {
    const json_t *left = json_object_get(a, key), *right = json_object_get(b, key);
    return left == right || json_equal(left, right);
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

/* Printing. jansson 2.14 gives every real 17 digits, and trimming its text afterwards costs more
 * than writing the text here. */

struct printer {
    char *text;
    size_t length, capacity;
    bool indent;
};

static void put(struct printer *printer, const char *text, size_t length) {
    if (printer->length + length > printer->capacity) {
        printer->capacity = 2 * (printer->length + length) + 64;
        printer->text = realloc(printer->text, printer->capacity);
    }
    if (!printer->text)
        abort();
    memcpy(printer->text + printer->length, text, length);
    printer->length += length;
}

static void put_text(struct printer *printer, const char *text) {
    put(printer, text, strlen(text));
}

static void put_string(struct printer *printer, const char *text, size_t length) {
    static const char named[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    put_text(printer, "\"");
    size_t done = 0;
    for (size_t i = 0; i < length; i++) {
        if ((unsigned char)text[i] >= ' ' && text[i] != '"' && text[i] != '\\')
            continue;
        const char *name = memchr(named, text[i], sizeof named - 1);
        char escape[sizeof "\\u0000"];
        if (name)
            text_format(escape, sizeof escape, "\\%c", letters[name - named]);
        else
            text_format(escape, sizeof escape, "\\u%04X", (unsigned char)text[i]);
        put(printer, text + done, i - done);
        put_text(printer, escape);
        done = i + 1;
    }
    put(printer, text + done, length - done);
    put_text(printer, "\"");
}

enum {
    NUMBER_MAX = 32
};

/* Returns whether the text reads back as `value`. */
static bool format_real(char text[NUMBER_MAX], const char *format, double value) {
    strfromd(text, NUMBER_MAX, format, value);
    return strtod(text, NULL) == value;
}

static void put_real(struct printer *printer, double value) {
    char usual[NUMBER_MAX], shorter[NUMBER_MAX], *text = usual;
    if (!format_real(usual, "%.16g", value))
        strfromd(usual, sizeof usual, "%.17g", value);
    else if (strlen(usual) > 16 && format_real(shorter, "%.15g", value))
        text = shorter;
    char *comma = strchr(text, ','); /* the program's locale may have it for a point */
    if (comma)
        *comma = '.';
    char *plus = strchr(text, '+');
    if (plus)
        memmove(plus, plus + 1, strlen(plus));
    put_text(printer, text);
    if (!strpbrk(text, ".e"))
        put_text(printer, ".0");
}

static void put_integer(struct printer *printer, json_int_t value) {
    char text[NUMBER_MAX], *at = text + sizeof text;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do
        *--at = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0)
        *--at = '-';
    put(printer, at, (size_t)(text + sizeof text - at));
}

static void put_break(struct printer *printer, size_t depth) {
    for (size_t i = 0; printer->indent && i <= depth; i++)
        put_text(printer, i ? "  " : "\n");
}

/* NOLINTBEGIN(misc-no-recursion): as deep as the value, which jansson's parser bounds */
static void put_value(struct printer *printer, const json_t *value, size_t depth);

/* Of an object or an array. */
static void put_members(struct printer *printer, const json_t *value, size_t depth) {
    size_t count = json_object_size(value) + json_array_size(value);
    void *member = json_object_iter((json_t *)value);
    put_text(printer, json_is_object(value) ? "{" : "[");
    for (size_t i = 0; i < count; i++) {
        put_text(printer, i ? "," : "");
        put_break(printer, depth + 1);
        if (member) {
            put_string(printer, json_object_iter_key(member), json_object_iter_key_len(member));
            put_text(printer, printer->indent ? ": " : ":");
        }
        put_value(printer, member ? json_object_iter_value(member) : json_array_get(value, i),
                  depth + 1);
        member = json_object_iter_next((json_t *)value, member);
    }
    if (count)
        put_break(printer, depth);
    put_text(printer, json_is_object(value) ? "}" : "]");
}

static void put_value(struct printer *printer, const json_t *value, size_t depth) {
    if (json_is_object(value) || json_is_array(value))
        put_members(printer, value, depth);
    else if (json_is_string(value))
        put_string(printer, json_string_value(value), json_string_length(value));
    else if (json_is_integer(value))
        put_integer(printer, json_integer_value(value));
    else if (json_is_real(value))
        put_real(printer, json_real_value(value));
    else
        put_text(printer, json_is_true(value) ? "true" : json_is_false(value) ? "false" : "null");
}
/* NOLINTEND(misc-no-recursion) */

char *json_print(const json_t *value, bool indent) {
    struct printer printer = {.indent = indent};
    put_value(&printer, value, 0);
    put(&printer, "", 1);
    return printer.text;
}

json_t *json_as_text(const json_t *value) {
    char *text = json_print(value, false);
    json_t *string = json_string(text);
    free(text);
    return string;
}
