/* What the text of one cell can mean. Any thread. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

/* UTF-8, followed by a zero. */
struct cell {
    char *text;
    size_t size;
};

enum cell_kind {
    KIND_NUMBER, /* these two are numbered as their conventions are */
    KIND_DATE,
    KIND_BOOLEAN,
    KIND_WORD,
    KIND_MISSING,     /* in any column */
    KIND_PLACEHOLDER, /* such as "-": a word among words, and missing elsewhere */
    KIND_OVERFLOW,    /* the same for infinity and a spreadsheet's errors, which get a warning */
    KIND_COUNT,
};

/* Which ways of a convention a number or a date can be read in. */
enum fit {
    FITS_ALIKE,  /* both, with one result: 12, 2024-01-02 */
    FITS_FIRST,  /* 1.5, 01/31/2024 */
    FITS_SECOND, /* 1,5, 31/01/2024 */
    FITS_BOTH,   /* with two results: 1,234, 01/02/2024 */
    FIT_COUNT,
};

struct reading {
    enum cell_kind kind;
    enum fit fit;
    double value;
    double second_value; /* only for FITS_BOTH */
    bool is_code;        /* a whole number with a leading zero, or too long for a double */
    bool is_literal;     /* a JSON number */
};

/* Without the space around it. It does not write the zero. */
struct cell cell_trim(struct cell cell);

/* `missing` is an array of more words for a missing cell, or NULL. */
void cell_read(struct cell cell, const json_t *missing, struct reading *reading);

/* The parts of that. They leave `reading` alone if the cell is something else. */
bool cell_read_number(struct cell cell, struct reading *reading);
bool cell_read_date(struct cell cell, struct reading *reading);

/* What only a column that is known to hold booleans or dates accepts: 1, t and y; 20240131 and Unix
 * seconds. NaN for all else. */
double cell_as_boolean(struct cell cell, const struct reading *reading);
double cell_as_date(const struct reading *reading);

/* Every text of KIND_MISSING, without a user's own; ends with NULL. */
extern const char *const cell_missing_words[];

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
bool reading_from_ways(struct reading *reading, enum cell_kind kind, double first, double second);
