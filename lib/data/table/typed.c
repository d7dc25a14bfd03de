/* The cells of a typed format, which arrive as values and not as text. Any thread. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/json.h"
#include "base/text.h"
#include "data/table/cell.h"

struct parsed_cell cell_from_number(double value) {
    return (struct parsed_cell){cell_kind_of_number(value), .value = value};
}

struct parsed_cell cell_from_boolean(bool value) {
    return (struct parsed_cell){KIND_BOOLEAN, .value = value};
}

struct parsed_cell cell_from_time(double seconds, enum time_zone zone) {
    return (struct parsed_cell){KIND_DATE, .value = seconds, .zone = (uint8_t)zone};
}

struct parsed_cell cell_from_digits(struct cell digits) {
    struct parsed_cell parsed = {KIND_TEXT};
    if (cell_parse_number(digits, &parsed))
        parsed.fit = FITS_ALIKE;
    return parsed;
}

struct cell cell_from_string(struct cell string, const struct cell_rules *rules,
                             struct parsed_cell *parsed) {
    for (char *zero = string.text, *end = zero + string.size;
         (zero = memchr(zero, '\0', (size_t)(end - zero)));)
        *zero = ' ';
    string = cell_trim(string);
    string.text[string.size] = '\0';
    cell_parse(string, rules, parsed);
    parsed->is_string = true;
    return string;
}

struct cell cell_from_nothing(struct parsed_cell *parsed) {
    *parsed = (struct parsed_cell){KIND_MISSING, .missing_marker = 1};
    return (struct cell){""};
}

double number_shorten_float32(double value) {
    for (int digits = 1; digits < FLT_DECIMAL_DIG; digits++) {
        struct value_text brief;
        text_format(brief.text, sizeof brief.text, "%.*g", digits, value);
        const double candidate = strtod(brief.text, NULL);
        if (fabs(candidate) <= FLT_MAX && (float)candidate == (float)value)
            return candidate;
    }
    return value;
}

struct value_text cell_spell_number(double value) {
    struct value_text out;
    if (isinf(value) || (value == floor(value) && fabs(value) < 0x1p53)) {
        text_format(out.text, sizeof out.text, "%.0f", value + 0.0); /* so -0 is 0 */
        return out;
    }
    json_t *number = json_real(value);
    char *shortest = json_print(number, false);
    text_format(out.text, sizeof out.text, "%s", shortest);
    free(shortest);
    json_decref(number);
    return out;
}

/* As ISO 8601 has it, to the microsecond. A local midnight is only a date. */
static struct value_text spell_time(double seconds, enum time_zone zone) {
    struct tm day;
    if (fabs(seconds) >= 1e15 || !gmtime_r(&(time_t){(time_t)floor(seconds)}, &day))
        return cell_spell_number(seconds);
    int microseconds = (int)fmin(round((seconds - floor(seconds)) * 1e6), 999999);
    struct value_text out;
    text_format(out.text, sizeof out.text, "%04d-%02d-%02d", day.tm_year + 1900, day.tm_mon + 1,
                day.tm_mday);
    if (zone == ZONE_OFFSET || day.tm_hour || day.tm_min || day.tm_sec || microseconds)
        text_append(out.text, sizeof out.text, "T%02d:%02d:%02d", day.tm_hour, day.tm_min,
                    day.tm_sec);
    if (microseconds)
        text_append(out.text, sizeof out.text, ".%06d", microseconds);
    if (zone == ZONE_OFFSET)
        text_append(out.text, sizeof out.text, "Z");
    return out;
}

struct cell cell_spell(struct cell cell, const struct parsed_cell *parsed,
                       struct value_text *room) {
    if (cell.size || parsed->kind == KIND_MISSING)
        return cell;
    if (parsed->kind == KIND_BOOLEAN)
        text_format(room->text, sizeof room->text, "%s", parsed->value != 0 ? "true" : "false");
    else if (parsed->kind == KIND_DATE)
        *room = spell_time(parsed->value, parsed->zone);
    else
        *room = cell_spell_number(parsed->is_float32 ? number_shorten_float32(parsed->value)
                                                     : parsed->value);
    return cell_over(room->text);
}
