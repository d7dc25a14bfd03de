/* What the text of one cell can mean. Any thread. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* UTF-8, followed by a zero. */
struct cell {
    char *text;
    size_t size;
};

enum cell_kind {
    KIND_NUMBER, /* these two are numbered as their conventions are */
    KIND_DATE,
    KIND_BOOLEAN,
    KIND_TEXT,
    KIND_MISSING,     /* in any column */
    KIND_PLACEHOLDER, /* such as "-": a word among words, and missing elsewhere */
    KIND_OVERFLOW,    /* the same for infinity and a spreadsheet's errors, which get a warning */
    KIND_COUNT,
};

/* Which ways of a convention a number or a date can be read in. */
enum notation_fit {
    FITS_ALIKE,  /* both, with one result: 12, 2024-01-02 */
    FITS_FIRST,  /* 1.5, 01/31/2024 */
    FITS_SECOND, /* 1,5, 31/01/2024 */
    FITS_BOTH,   /* with two results: 1,234, 01/02/2024 */
    FIT_COUNT,
};

enum time_zone {
    ZONE_UNKNOWN,
    ZONE_LOCAL, /* written without an offset from UTC */
    ZONE_OFFSET,
};

struct parsed_cell {
    enum cell_kind kind;
    enum notation_fit fit;
    double value;
    double second_value;    /* only for FITS_BOTH */
    bool is_code;           /* a whole number with a leading zero, or too long for a double */
    bool is_literal;        /* a JSON number */
    bool is_month;          /* a word such as 2015-01, whose value is for a column of dates */
    bool is_kept;           /* a placeholder that the user calls a value */
    uint8_t missing_marker; /* of KIND_MISSING: 1 + its index in cell_missing_words, or 0 */
    uint8_t zone;           /* of a date, an enum time_zone; unknown for a time alone */
    int16_t offset_minutes;
};

/* What a source and a style change in the meaning of words. */
struct cell_rules {
    json_t *missing, *keep; /* arrays of words, or NULL */
    bool reads_accounts;    /* a spreadsheet's accounting format, in which "$ -" is zero */
};

/* Without the space around it. It does not write the zero. */
struct cell cell_trim(struct cell cell);

/* `rules` may be NULL. */
void cell_parse(struct cell cell, const struct cell_rules *rules, struct parsed_cell *parsed);

/* Whether an array of strings, which may be NULL, has the text. */
bool cell_is_among(const char *text, const json_t *markers);

/* The parts of that. They leave `reading` alone if the cell is something else. */
bool cell_parse_number(struct cell cell, struct parsed_cell *parsed);
bool cell_parse_account(struct cell cell, struct parsed_cell *parsed);
bool cell_parse_date(struct cell cell, struct parsed_cell *parsed);
bool cell_parse_month(struct cell cell, struct parsed_cell *parsed);

/* What only a column that is known to hold booleans or dates accepts: 1, t and y; a month, 20240131
 * and Unix time. NaN for all else. */
double cell_as_boolean(struct cell cell, const struct parsed_cell *parsed);
double cell_as_date(const struct parsed_cell *parsed);
/* Likewise Jan-15, as a spreadsheet writes a month, which elsewhere may be the 15th. */
double cell_as_short_month(struct cell cell);

/* How many of the unit that a Unix time of this size is in make a second. */
double unix_time_units(double time);

enum {
    MISSING_MARKER_COUNT = 13
};

/* Every text of KIND_MISSING, without a user's own; starts with "" and ends with NULL. */
extern const char *const cell_missing_markers[MISSING_MARKER_COUNT + 1];

static inline bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

/* Of an ASCII letter; other bytes may change too, but never into a letter. */
static inline char lower_case(char c) {
    return (char)(c | 0x20);
}

static inline bool is_letter(char c) {
    return lower_case(c) >= 'a' && lower_case(c) <= 'z';
}

/* Makes a reading from the value in each way, NaN where it does not fit. False if neither does. */
bool cell_from_notations(struct parsed_cell *parsed, enum cell_kind kind, double first,
                         double second);
