/* What one cell of a table means. The text of a cell is parsed without regard to its column, into a
 * kind and a value; the column's type is inferred from those later. A typed format gives the values
 * directly. Any thread. */
#pragma once

#include <jansson.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The text of a cell: UTF-8, followed by a zero. */
struct cell {
    char *text;
    size_t size;
};

/* It borrows the text. */
static inline struct cell cell_over(const char *text) {
    return (struct cell){(char *)text, strlen(text)};
}

enum cell_kind {
    KIND_NUMBER, /* these two have the numbers of their conventions in enum convention */
    KIND_DATE,
    KIND_BOOLEAN,
    KIND_TEXT,
    KIND_MISSING,     /* missing in a column of any type */
    KIND_PLACEHOLDER, /* such as "-": a category in a column of text, and missing in any other */
    KIND_OVERFLOW,    /* infinity or a spreadsheet's error: a placeholder that gets a warning */
    KIND_COUNT,
    KIND_NESTED, /* a list or an object from a reader; it is refused, and so never counted */
};

/* The notations in which the text of a number or a date is valid; see enum notation. */
enum notation_fit {
    FITS_ALIKE,  /* both, with one result: 12, 2024-01-02 */
    FITS_FIRST,  /* 1.5, 01/31/2024 */
    FITS_SECOND, /* 1,5, 31/01/2024 */
    FITS_BOTH,   /* both, with two results: 1,234, 01/02/2024 */
    FIT_COUNT,
};

enum time_zone {
    ZONE_UNKNOWN,
    ZONE_LOCAL,  /* written without an offset from UTC */
    ZONE_OFFSET, /* written with one, or known to be in UTC */
};

struct parsed_cell {
    enum cell_kind kind;
    enum notation_fit fit;
    double value;        /* for a date, in Unix seconds */
    double second_value; /* in the second notation, only for FITS_BOTH */
    bool is_code;        /* a whole number with a leading zero, or too long for a double */
    bool is_literal;     /* a JSON number in a predict request */
    bool is_string;      /* a typed format has it as text, whatever that looks like */
    bool is_float32;     /* a typed format's number, which is spelled as briefly as that allows */
    bool is_month;       /* text such as 2015-01; `value` is for use in a column of dates */
    bool is_kept;        /* a placeholder that the user's `keep` calls a value */
    uint8_t missing_marker; /* of KIND_MISSING: 1 + its index in cell_missing_markers, or 0 */
    uint8_t zone;           /* of a date, an enum time_zone; unknown for a time alone */
    int16_t offset_minutes; /* of a date, from UTC */
};

/* What a source's settings and a model's style change in the meaning of text. */
struct cell_rules {
    json_t *missing, *keep; /* arrays of strings, or NULL; see struct table_settings */
    bool reads_accounts;    /* a spreadsheet's accounting format, in which "$ -" is zero */
};

enum {
    MISSING_MARKER_COUNT = 13
};

/* The texts that mark a missing cell by default. It starts with "" and ends with NULL. */
extern const char *const cell_missing_markers[MISSING_MARKER_COUNT + 1];

/* Cells as text */

/* The text without the space around it. It does not write the zero. */
struct cell cell_trim(struct cell cell);

/* Whether an array of strings, which may be NULL, has the text. */
bool cell_is_among(const char *text, const json_t *texts);

/* `rules` may be NULL. */
void cell_parse(struct cell cell, const struct cell_rules *rules, struct parsed_cell *parsed);

/* Whether it is what the first cell of a row of totals says. */
bool cell_says_total(const char *text);

/* The steps of cell_parse. Each leaves `parsed` alone if the cell is something else. */
bool cell_parse_number(struct cell cell, struct parsed_cell *parsed);
bool cell_parse_account(struct cell cell, struct parsed_cell *parsed);
bool cell_parse_date(struct cell cell, struct parsed_cell *parsed);
bool cell_parse_month(struct cell cell, struct parsed_cell *parsed);

/* For those steps: sets `parsed` from the cell's value in each notation, which is NaN where the
 * text is not valid in it. Returns false if both are. */
bool cell_from_notations(struct parsed_cell *parsed, enum cell_kind kind, double first,
                         double second);

/* These read the forms that are accepted only in a column that is known to hold booleans or dates,
 * and give NaN for anything else. Such booleans are 1, t, y and their opposites. Such dates are a
 * month, 20240131 and a Unix time. */
double cell_as_boolean(struct cell cell, const struct parsed_cell *parsed);
double cell_as_date(const struct parsed_cell *parsed);
/* Likewise for Jan-15, as a spreadsheet writes a month. Elsewhere it may be the 15th of January. */
double cell_as_short_month(struct cell cell);

/* Guesses the unit of a Unix time from its size, and returns how many of it make a second. */
double unix_time_units(double time);

/* Cells as values */

/* NaN is a missing cell. */
static inline enum cell_kind cell_kind_of_number(double value) {
    return isnan(value) ? KIND_MISSING : isinf(value) ? KIND_OVERFLOW : KIND_NUMBER;
}

struct parsed_cell cell_from_number(double value);
struct parsed_cell cell_from_boolean(bool value);
/* The Unix time is finite. The zone is ZONE_OFFSET if it is in UTC, and otherwise ZONE_LOCAL. */
struct parsed_cell cell_from_time(double seconds, enum time_zone zone);

/* A number as programs write it, with a point. Anything else is of KIND_TEXT. */
struct parsed_cell cell_from_digits(struct cell digits);
/* These two return the cell's text. A string is UTF-8, and has room for a zero after it. It is
 * trimmed in place, and a zero in it becomes a space. */
struct cell cell_from_string(struct cell string, const struct cell_rules *rules,
                             struct parsed_cell *parsed);
struct cell cell_from_nothing(struct parsed_cell *parsed);

struct value_text {
    char text[40];
};

/* The shortest text that reads back exactly. A whole number has no point, so that 7.0 is the
 * category "7". The value is not NaN. */
struct value_text cell_spell_number(double value);

/* The double with the fewest digits that rounds to the same float32. */
double number_shorten_float32(double value);

/* The cell itself, or, if it is a value that came without text, its text as written into `room`. */
struct cell cell_spell(struct cell cell, const struct parsed_cell *parsed, struct value_text *room);

/* Characters */

static inline bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

/* For an ASCII letter. Other bytes may change too, but never into a letter. */
static inline char lower_case(char c) {
    return (char)(c | 0x20);
}

static inline bool is_letter(char c) {
    return lower_case(c) >= 'a' && lower_case(c) <= 'z';
}
