/* The keys of a `csv` source. */
#pragma once

#include "base/keys.h"

enum {
    DELIMITER_MAX_BYTES = 16,
    HEADER_LINE_MAX = 1000000000,
};

/* What cells can be read in two ways, */
enum convention {
    CONVENTION_DECIMAL,    /* a point, or else a comma */
    CONVENTION_DATE_ORDER, /* the month first, or else the day */
    CONVENTION_COUNT,
};

/* and in which of them. */
enum notation {
    NOTATION_UNKNOWN,
    NOTATION_FIRST,
    NOTATION_SECOND,
};

/* Zeroed, it leaves everything to be found out from the files. Pointers borrow from the spec. */
struct csv_settings {
    json_t *path; /* a string, or a list of them */
    const char *delimiter;
    const char *encoding; /* "auto", or a name that iconv knows */
    enum notation notations[CONVENTION_COUNT];
    size_t header_line; /* from 1 */
    json_t *missing;    /* a list of words */
    json_t *keep;       /* likewise */
    json_t *names;      /* of the columns, in place of a header */
};

extern const struct key csv_keys[];

/* Checks what the keys' types leave open. `path` is the source's place in the spec. */
bool csv_settings_check(const struct csv_settings *settings, const char *path, struct error *error);

/* NULL if it is to be found out. */
const char *csv_encoding(const struct csv_settings *settings);

bool csv_is_delimiter(const char *text);
/* Whether it is a list of one or more strings that are not empty. */
bool csv_are_names(const json_t *names);

/* As the settings and a table's style spell them: "decimal" and "comma". */
const char *convention_name(enum convention convention);
const char *notation_name(enum convention convention, enum notation notation);
enum notation style_notation(const json_t *style, enum convention convention);

/* Completes the JSON Schema of an object with csv_keys; see base/schema.h. */
void csv_refine_schema(json_t *source);
