/* Helpers for jansson. Its constructors return NULL for NaN and for invalid UTF-8, which would
 * silently drop a value; these never do. Each returns a new reference. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "base/error.h"
#include "base/shape.h"

/* A number, or null for NaN and infinity. */
json_t *json_measure(double value);
/* The reverse: NaN for all that is not a number. */
double json_measure_value(const json_t *value);

/* A string, with "?" for each byte that is not UTF-8; null for NULL. */
json_t *json_text(const char *text);

json_t *json_size(size_t value);
json_t *json_shape(const struct shape *shape);

/* {"code", "message", "param", "hint"}, the last two null where empty. */
json_t *json_error(const struct error *error);

/* An object's string, borrowed, or "" if it has none under `key`. The object may be NULL. */
const char *json_member_text(const json_t *object, const char *key);

/* Whether two objects have equal values for `key`, or both lack it. Either may be NULL. */
bool json_members_equal(const json_t *a, const json_t *b, const char *key);

/* Compact text in which every number is as short as it can be and still reads back exactly: 0.1,
 * not 0.10000000000000001. With `indent`, one member a line. The caller frees it. */
char *json_print(const json_t *value, bool indent);
/* The same compact text as a new JSON string, for metadata whose values have to be strings. */
json_t *json_as_text(const json_t *value);

/* Parsing what users write. It may be any value, may start with UTF-8's byte order mark, and may
 * not repeat a name. A failure is NULL, and fills `why`. */
enum json_use {
    JSON_SETTINGS,
    /* Strings may hold zeros, which in a name become spaces. An integer beyond 64 bits with a sign
     * becomes the string of its digits. */
    JSON_DATA,
};
json_t *json_parse(const char *bytes, size_t size, enum json_use use, json_error_t *why);
/* The rest of a file, as JSON_SETTINGS. */
json_t *json_parse_file(FILE *file, json_error_t *why);

/* The value of a string that JSON_DATA may have made of an integer, or 0 for all else. */
double json_long_integer_value(const json_t *value);
/* The size of the byte order mark that the bytes start with, or 0. */
size_t json_mark_bytes(const char *bytes, size_t size);
