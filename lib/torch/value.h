/* The inert values that a pickle describes. A function or a class is only its name, and a call is
 * only a note of what would have been called with what. Values may be shared, and form cycles. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    VALUE_TEXT_MAX_BYTES = 512
};

enum value_kind {
    VALUE_NONE,
    VALUE_INTEGER,   /* or a bool */
    VALUE_TEXT,      /* has `text` */
    VALUE_LONG_TEXT, /* too long to keep, or has a zero in it */
    VALUE_DATA,      /* a float, bytes or a huge integer, which is not kept */
    VALUE_LIST,      /* or a tuple or a set */
    VALUE_DICT,      /* its items are keys and values in turn */
    VALUE_GLOBAL,    /* has `text`, as "module.name" */
    VALUE_OBJECT,    /* has `callable` and `arguments`, and may have `state` and items */
    VALUE_PERSISTENT /* something outside the pickle, which `arguments` identifies */
};

struct value_item {
    const struct pickle_value *value;
    struct value_item *next;
};

/* The members that a kind does not have are zero. */
struct pickle_value {
    enum value_kind kind;
    uint32_t count; /* of the items */
    struct value_item *first, *last;
    int64_t integer;
    const char *text;
    const struct pickle_value *callable, *arguments, *state;
};

/* Each of these takes any value, or NULL, and gives NULL or false if it is of another kind. */

bool value_is(const struct pickle_value *value, enum value_kind kind);
const char *value_text(const struct pickle_value *value);
const char *value_global(const struct pickle_value *value);
/* The name of the function or class that would have made an object. */
const char *value_callable(const struct pickle_value *object);
/* For an integer that is not negative. */
bool value_size(const struct pickle_value *value, size_t *size);

/* These two search from the start. */
const struct pickle_value *value_at(const struct pickle_value *list, size_t index);
const struct pickle_value *value_get(const struct pickle_value *dict, const char *key);

/* A dict's members: for (struct dict_member m = {0}; value_next_member(dict, &m);) */
struct dict_member {
    const struct pickle_value *key, *value;
    const struct value_item *last; /* private */
};
bool value_next_member(const struct pickle_value *dict, struct dict_member *member);
