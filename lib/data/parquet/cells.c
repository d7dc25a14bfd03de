/* Numbers, booleans and times become values without text. What a double cannot hold exactly gets
 * its text too, so that it can still serve as a category or an id. */
#include "data/parquet/cells.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

#define WHOLE_MAX (UINT64_C(1) << 53) /* up to here a double holds every whole number */

enum {
    DAY_SECONDS = 86400,
    UNIX_EPOCH_JULIAN_DAY = 2440588,
    DECIMAL_BYTES_MAX = 32,
    DECIMAL_DIGITS_MAX = 78, /* of such a number, and so also the greatest scale */
    SPELLED_BYTES = 96,      /* hold any number or time */
};

static bool is_time(const struct parquet_column *column) {
    return column->logical == LOGICAL_DATE || column->logical == LOGICAL_TIMESTAMP ||
           column->physical == PHYSICAL_INT96;
}

/* Long integers and decimals may turn out to be codes, and strings to be dates or booleans. */
enum cell_type parquet_cell_type(const struct parquet_column *column) {
    if (column->is_nested)
        return CELL_IGNORED;
    if (is_time(column))
        return CELL_DATE;
    if (column->physical == PHYSICAL_FLOAT || column->physical == PHYSICAL_DOUBLE)
        return CELL_NUMBER;
    return column->physical == PHYSICAL_BOOLEAN ? CELL_BOOLEAN : CELL_INFERRED;
}

size_t parquet_text_bytes(size_t size) {
    return SPELLED_BYTES + 2 * size;
}

static uint8_t byte_at(struct chunk value, size_t index) {
    return ((const uint8_t *)value.data)[index];
}

/* Of up to its first eight bytes. */
static uint64_t unsigned_value(struct chunk value) {
    uint64_t number = 0;
    memcpy(&number, value.data, size_min(value.size, sizeof number));
    return number;
}

static int64_t signed_value(struct chunk value) {
    int32_t narrow;
    int64_t wide;
    if (value.size == sizeof narrow)
        return *(int32_t *)memcpy(&narrow, value.data, sizeof narrow);
    return *(int64_t *)memcpy(&wide, value.data, sizeof wide);
}

/* Decimals */

/* Divides a big-endian number by ten, and returns the remainder. */
static unsigned take_digit(uint8_t *bytes, size_t size) {
    unsigned rest = 0;
    for (size_t i = 0; i < size; i++) {
        rest = rest << 8 | bytes[i];
        bytes[i] = (uint8_t)(rest / 10);
        rest %= 10;
    }
    return rest;
}

static void negate(uint8_t *bytes, size_t size) {
    for (unsigned carry = 1; size-- > 0; carry >>= 8) {
        carry += (uint8_t)~bytes[size];
        bytes[size] = (uint8_t)carry;
    }
}

static bool spell_decimal(char *out, struct chunk value, const struct parquet_column *column) {
    const size_t size = value.size, scale = (size_t)column->scale;
    if (size == 0 || size > DECIMAL_BYTES_MAX || scale > DECIMAL_DIGITS_MAX)
        return false;
    uint8_t bytes[DECIMAL_BYTES_MAX];
    for (size_t i = 0; i < size; i++) /* integers are little-endian, unlike bytes */
        bytes[i] = byte_at(value, column->physical < PHYSICAL_BYTES ? size - 1 - i : i);
    if (bytes[0] & 0x80) {
        *out++ = '-';
        negate(bytes, size);
    }
    char digits[DECIMAL_DIGITS_MAX + 1];
    size_t count = 0;
    for (size_t first = 0; first < size || count <= scale;) {
        digits[count++] = (char)('0' + take_digit(bytes + first, size - first));
        while (first < size && bytes[first] == 0)
            first++;
    }
    while (count > 0) {
        if (count == scale)
            *out++ = '.';
        *out++ = digits[--count];
    }
    *out = '\0';
    return true;
}

/* Times */

static struct parsed_cell timestamp_cell(int64_t count, int64_t units_per_second, bool is_utc) {
    const int64_t seconds = count / units_per_second, rest = count % units_per_second;
    return cell_from_time((double)seconds + (double)rest / (double)units_per_second,
                          is_utc ? ZONE_OFFSET : ZONE_LOCAL);
}

/* The nanoseconds of the day, and then the Julian day. Spark makes them from microseconds in
 * arithmetic that wraps, so this goes back the same way. */
static struct parsed_cell int96_cell(struct chunk value) {
    const int64_t nanoseconds = (int64_t)unsigned_value(value);
    const struct chunk julian_day = {(const char *)value.data + sizeof nanoseconds, 4};
    const uint64_t day = (uint64_t)(signed_value(julian_day) - UNIX_EPOCH_JULIAN_DAY);
    const uint64_t microseconds = day * DAY_SECONDS * 1000000 + (uint64_t)(nanoseconds / 1000);
    return timestamp_cell((int64_t)microseconds, 1000000, false);
}

static bool spell_time_of_day(char *out, int64_t count, int64_t units_per_second) {
    const int64_t seconds = count / units_per_second;
    const int64_t microseconds = count % units_per_second * 1000000 / units_per_second;
    text_format(out, SPELLED_BYTES, "%02" PRId64 ":%02" PRId64 ":%02" PRId64, seconds / 3600,
                seconds / 60 % 60, seconds % 60);
    if (microseconds)
        text_append(out, SPELLED_BYTES, ".%06" PRId64, microseconds);
    return count >= 0 && seconds <= DAY_SECONDS;
}

/* Bytes */

static void spell_hexadecimal(char *out, struct chunk value, bool is_uuid) {
    if (!is_uuid)
        out = stpcpy(out, "0x");
    for (size_t i = 0; i < value.size; i++) {
        if (is_uuid && i >= 4 && i <= 10 && i % 2 == 0)
            *out++ = '-';
        *out++ = "0123456789abcdef"[byte_at(value, i) >> 4];
        *out++ = "0123456789abcdef"[byte_at(value, i) & 0xf];
    }
    *out = '\0';
}

/* Older writers do not mark their strings as such. */
static bool looks_like_text(struct chunk value) {
    for (const uint8_t *at = value.data, *end = at + value.size; at < end; at++)
        if (*at < ' ' && *at != '\t' && *at != '\n' && *at != '\r')
            return false;
    return text_is_utf8(value.data, value.size);
}

static const char *bytes_to_cell(struct cell *cell, struct parsed_cell *parsed, char *room,
                                 struct chunk value, const struct parquet_column *column,
                                 const struct cell_rules *rules) {
    const size_t size = value.size;
    if (column->logical == LOGICAL_STRING && !text_is_utf8(value.data, size))
        return "the string is not valid UTF-8";
    if (column->logical == LOGICAL_STRING || (!column->logical && looks_like_text(value))) {
        *cell =
            cell_from_string((struct cell){memcpy(room, value.data, size), size}, rules, parsed);
        return NULL;
    }
    spell_hexadecimal(room, value, column->logical == LOGICAL_UUID);
    *cell = cell_from_string(cell_over(room), rules, parsed);
    return NULL;
}

/* Numbers */

/* A struct that is returned is copied, which takes a fifth of a whole conversion. */
static void set_number(struct parsed_cell *parsed, double value, bool is_float32) {
    *parsed =
        (struct parsed_cell){cell_kind_of_number(value), .value = value, .is_float32 = is_float32};
}

static double half_value(uint64_t bits) {
    const int exponent = (int)(bits >> 10 & 0x1f);
    const double fraction = (double)(bits & 0x3ff), sign = bits >> 15 ? -1 : 1;
    if (exponent == 0x1f)
        return fraction != 0 ? NAN : sign * INFINITY;
    return sign * (exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24));
}

static double float_value(struct chunk value) {
    double wide;
    float narrow;
    if (value.size == sizeof wide)
        return *(double *)memcpy(&wide, value.data, sizeof wide);
    return value.size == sizeof narrow ? *(float *)memcpy(&narrow, value.data, sizeof narrow)
                                       : half_value(unsigned_value(value));
}

static void integer_to_cell(struct cell *cell, struct parsed_cell *parsed, char *room,
                            struct chunk value, bool is_unsigned) {
    const int64_t number = signed_value(value);
    const bool is_negative = number < 0 && !is_unsigned;
    const uint64_t magnitude = is_negative   ? -(uint64_t)number
                               : is_unsigned ? unsigned_value(value)
                                             : (uint64_t)number;
    set_number(parsed, is_negative ? (double)number : (double)magnitude, false);
    if (magnitude < WHOLE_MAX)
        return;
    text_format(room, SPELLED_BYTES, "%s%" PRIu64, is_negative ? "-" : "", magnitude);
    *cell = cell_over(room);
    parsed->is_code = true;
}

const char *parquet_to_cell(struct cell *cell, struct parsed_cell *parsed, char *room,
                            struct chunk value, const struct parquet_column *column,
                            const struct cell_rules *rules) {
    const enum physical_type physical = column->physical;
    const enum logical_type logical = column->logical;
    *room = '\0';
    *cell = (struct cell){room};
    if (physical == PHYSICAL_FLOAT || physical == PHYSICAL_DOUBLE || logical == LOGICAL_FLOAT16) {
        set_number(parsed, float_value(value), value.size < sizeof(double));
    } else if (logical == LOGICAL_DECIMAL) {
        if (!spell_decimal(room, value, column))
            return "the decimal is longer than 32 bytes or 78 places";
        *parsed = cell_from_digits(*cell = cell_over(room));
    } else if (physical >= PHYSICAL_BYTES) {
        return bytes_to_cell(cell, parsed, room, value, column, rules);
    } else if (physical == PHYSICAL_BOOLEAN) {
        *parsed = cell_from_boolean(byte_at(value, 0));
    } else if (physical == PHYSICAL_INT96) {
        *parsed = int96_cell(value);
    } else if (logical == LOGICAL_TIMESTAMP) {
        *parsed = timestamp_cell(signed_value(value), column->units_per_second, column->is_utc);
    } else if (logical == LOGICAL_DURATION) {
        set_number(parsed,
                   timestamp_cell(signed_value(value), column->units_per_second, false).value,
                   false);
    } else if (logical == LOGICAL_DATE) {
        *parsed = cell_from_time((double)signed_value(value) * DAY_SECONDS, ZONE_LOCAL);
    } else if (logical == LOGICAL_TIME) {
        if (!spell_time_of_day(room, signed_value(value), column->units_per_second))
            return "the time is not within a day";
        *cell = cell_from_string(cell_over(room), rules, parsed);
    } else {
        integer_to_cell(cell, parsed, room, value, logical == LOGICAL_UNSIGNED);
    }
    return NULL;
}
