/* Spec keys as tables. A module lists its keys once, and that list yields its typed settings, the
 * defaults in the resolved spec, and the errors for everything else. */
#pragma once

#include <jansson.h>
#include <stddef.h>

#include "base/error.h"

/* Each type names what is stored at the key's offset. Pointers borrow from the JSON. */
enum key_type {
    KEY_BOOL,     /* bool */
    KEY_INT,      /* int64_t, within min..max */
    KEY_SIZE,     /* size_t, within min..max */
    KEY_NUMBER,   /* double, within min..max */
    KEY_TEXT,     /* const char *, not empty, of at most `max` bytes */
    KEY_NAME,     /* const char *: letters, digits, "_" and "-", safe in a file name */
    KEY_CHOICE,   /* an int or enum: the index in `choices`, or for `choice_at` */
    KEY_PAIR,     /* size_t[2], from one number or two, each within min..max */
    KEY_SHAPE,    /* struct shape, each dimension within min..max */
    KEY_DURATION, /* struct duration, from the name with one of its four endings */
    KEY_OBJECT,   /* json_t *, for the caller to read */
    KEY_LIST,     /* json_t *, likewise, of min..max items */
    KEY_PICKED,   /* nothing: the key is known, and the caller picks it out by itself */
    KEY_ANY,      /* json_t *, likewise */
};

enum {
    NAME_MAX_BYTES = 64
};

/* A table ends with an entry that has no name. A key that is null counts as left out; one that is
 * left out and has no fallback leaves its member alone. */
struct key {
    const char *name;
    enum key_type type;
    size_t offset;
    const char *help; /* one line, as a noun phrase */
    bool required;
    const char *fallback; /* the default, as JSON text */
    double min, max;
    bool positive;                          /* 0 is refused too */
    const char *const *choices;             /* ends with NULL */
    const char *(*choice_at)(size_t index); /* NULL past the end */
};

/* NULL past the end. */
const char *key_choice_at(const struct key *key, size_t index);

enum duration_unit {
    DURATION_ABSENT,
    DURATION_STEPS,
    DURATION_EXAMPLES,
    DURATION_EPOCHS,
    DURATION_PERCENT,
};

struct duration {
    enum duration_unit unit;
    double amount;
};

/* "_steps", "_examples" and so on. */
const char *duration_ending(enum duration_unit unit);

/* The type and range of the number that a duration takes in that unit. */
struct key duration_amount_key(const struct key *key, enum duration_unit unit);

/* A table with the settings that it fills. */
struct key_set {
    const struct key *keys;
    void *settings;
};

/* Reads `object`, found at `path` in the spec, through the tables, and writes the defaults into it.
 * Refuses a key that is in none of them. */
bool keys_read(json_t *object, const char *path, const struct key_set *sets, size_t count,
               struct error *error);

/* Reads one key and ignores the rest: for a `type` that decides which table they belong to. */
bool keys_read_one(json_t *object, const char *path, const struct key *key, void *settings,
                   struct error *error);

/* Checks a value that stands outside an object, such as an item of a list, against `key`, and
 * stores it at `out`. Errors name `path`. */
bool keys_read_value(json_t *value, const char *path, const struct key *key, void *out,
                     struct error *error);

/* Checks that an object's key, which the user chose, follows the rules of KEY_NAME. */
bool keys_check_name(const char *name, const char *path, struct error *error);

/* For what is written either as a bare name or as an object with a `type` and options. The first
 * reads the name through `type_key`; the second reads the options, of which a bare name has only
 * the defaults. */
bool keys_read_type(json_t *value, const char *path, const struct key *type_key, int *index,
                    struct error *error);
bool keys_read_options(json_t *value, const char *path, const struct key_set *sets, size_t count,
                       struct error *error);

/* A place in the spec, by value: key_path("%s.layers[%zu]", path, i). */
struct key_path {
    char text[PARAM_MAX];
};
struct key_path key_path(const char *format, ...) PRINTF_LIKE(1, 2);
