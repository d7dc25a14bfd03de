/* The settings of a table source that mean the same in every format. A reader's own settings start
 * with these, and its key table lists those of the keys below that apply to it. No key has a
 * default, since what is found out about one file must not bind the next. Any thread. */
#pragma once

#include "base/keys.h"

enum {
    MARKERS_MAX = 64, /* in each of the lists `missing` and `keep` */
    TABLE_FILES_MAX = 100000,
};

/* A matter in which the writing of values differs between countries. */
enum convention {
    CONVENTION_DECIMAL,
    CONVENTION_DATE_ORDER,
    CONVENTION_COUNT,
};

/* One of a convention's two forms. The values are distinct bits, so several can be or-ed. */
enum notation {
    NOTATION_UNKNOWN,
    NOTATION_FIRST,  /* a decimal point; the month before the day */
    NOTATION_SECOND, /* a decimal comma; the day before the month */
};

/* The values of "decimal" and "date_order", in the order of enum notation. */
extern const char *const notation_names[CONVENTION_COUNT][NOTATION_SECOND + 2];

/* What is zero is left to be found out from the files. The JSON is borrowed from the spec. */
struct table_settings {
    const struct table_reader *reader;
    json_t *path; /* a string, or a list of them */
    enum notation notations[CONVENTION_COUNT];
    json_t *missing; /* a list of more texts that mark a missing cell */
    json_t *keep;    /* a list of texts, such as "NA", that are values although they look missing */
};

/* The members of a struct key for each of those. */
#define TABLE_KEY_PATH(help)                                                                       \
    "path", KEY_ANY, offsetof(struct table_settings, path), help, .required = true
#define TABLE_KEY_DECIMAL                                                                          \
    "decimal", KEY_CHOICE, offsetof(struct table_settings, notations[CONVENTION_DECIMAL]),         \
        "the mark before a number's fraction", .choices = notation_names[CONVENTION_DECIMAL]
#define TABLE_KEY_DATE_ORDER                                                                       \
    "date_order", KEY_CHOICE, offsetof(struct table_settings, notations[CONVENTION_DATE_ORDER]),   \
        "the order in a date such as 01/02/2024", .choices = notation_names[CONVENTION_DATE_ORDER]
#define TABLE_KEY_MISSING                                                                          \
    "missing", KEY_LIST, offsetof(struct table_settings, missing),                                 \
        "more words that stand for a missing cell", .max = MARKERS_MAX
#define TABLE_KEY_KEEP                                                                             \
    "keep", KEY_LIST, offsetof(struct table_settings, keep),                                       \
        "words such as NA that are values, and not missing cells", .max = MARKERS_MAX

/* Empty settings of the reader's size, to be filled through its keys. The caller frees them. */
struct table_settings *table_settings_new(const struct table_reader *reader);

/* Checks what the types of the keys above leave open. `path` is the source's place in the spec. */
bool table_settings_check(const struct table_settings *settings, const char *path,
                          struct error *error);

/* Completes the JSON Schema of an object that has those keys; see base/schema.h. */
void table_settings_refine_schema(json_t *schema);

/* Whether it is a string that is not empty and has no zero in it. */
bool table_setting_is_name(const json_t *value);

/* The convention's key in the settings and in a style: "decimal" or "date_order". */
const char *convention_name(enum convention convention);
