/* Reading JSON objects through key tables. Any thread. */
#include "base/keys.h"

#include <assert.h>
#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/text.h"

struct key_path key_path(const char *format, ...) {
    struct key_path path;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

const char *duration_ending(enum duration_unit unit) {
    static const char *const endings[] = {"", "_steps", "_examples", "_epochs", "_percent"};
    return endings[unit];
}

/* The readers below say what is wrong with a value; their callers add where it stands. */

static bool fail_expected(const json_t *value, const char *expected, struct error *error) {
    enum {
        SHOWN = 60
    };
    char *given = json_print(value, false);
    error_set(error, ERROR_BAD_SPEC, "expected %s, got %.*s%s", expected, SHOWN, given,
              strlen(given) > SHOWN ? "..." : "");
    free(given);
    error->is_refused_key = true;
    return false;
}

static bool read_number(const json_t *value, const struct key *key, bool whole, double *out,
                        struct error *error) {
    double number = json_number_value(value);
    if (json_is_number(value) && number >= key->min && number <= key->max &&
        (number > 0 || !key->positive) && (!whole || number == floor(number))) {
        *out = number;
        return true;
    }
    char expected[96];
    text_format(expected, sizeof expected, "a %snumber %s %.16g %s %.16g", whole ? "whole " : "",
                key->positive ? "above" : "from", key->min, key->positive ? "and up to" : "to",
                key->max);
    return fail_expected(value, expected, error);
}

static bool read_size(const json_t *value, const struct key *key, size_t *out,
                      struct error *error) {
    double number = 0;
    if (!read_number(value, key, true, &number, error))
        return false;
    *out = (size_t)number;
    return true;
}

static bool read_int(const json_t *value, const struct key *key, int64_t *out,
                     struct error *error) {
    double number = 0;
    if (!read_number(value, key, true, &number, error))
        return false;
    /* As a double, a `max` of INT64_MAX is one more than fits. */
    if (json_is_real(value) && number >= 0x1p63)
        return fail_expected(value, "a whole number below 2^63", error);
    *out = json_is_integer(value) ? json_integer_value(value) : (int64_t)number;
    return true;
}

static bool read_sizes(const json_t *list, const struct key *key, size_t *out,
                       struct error *error) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!read_size(json_array_get(list, i), key, &out[i], error))
            return false;
    return true;
}

static bool read_pair(const json_t *value, const struct key *key, size_t out[2],
                      struct error *error) {
    if (json_array_size(value) == 2)
        return read_sizes(value, key, out, error);
    if (!json_is_number(value))
        return fail_expected(value, "a number, or two as [height, width]", error);
    return read_size(value, key, &out[0], error) && read_size(value, key, &out[1], error);
}

static bool read_shape(const json_t *value, const struct key *key, struct shape *out,
                       struct error *error) {
    out->rank = json_array_size(value);
    if (out->rank == 0 || out->rank >= RANK_MAX)
        return fail_expected(value, "a list of 1 to 7 dimensions", error);
    return read_sizes(value, key, out->dims, error);
}

static bool read_text(const json_t *value, const struct key *key, const char **out,
                      struct error *error) {
    size_t length = json_string_length(value);
    if (length == 0)
        return fail_expected(value, "a string that is not empty", error);
    if ((double)length > key->max)
        return fail(error, ERROR_BAD_SPEC, "is %zu bytes long; the limit is %.0f", length,
                    key->max);
    *out = json_string_value(value);
    return true;
}

static bool read_name(const json_t *value, const char **out, struct error *error) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
    size_t length = json_string_length(value);
    if (length == 0 || length > NAME_MAX_BYTES ||
        strspn(json_string_value(value), allowed) != length)
        return fail_expected(value, "a name of 1 to 64 letters, digits, \"_\" and \"-\"", error);
    *out = json_string_value(value);
    return true;
}

/* The known name that a wrong one may be a slip for. It stays empty if none is near. */
struct suggestion {
    const char *given;
    struct key_path name;
    size_t distance;
};

static void consider(struct suggestion *suggestion, const char *known) {
    /* "learning" for "learning_rate" is far in edits, but plainly what was meant. */
    const char *given = suggestion->given;
    bool is_part = strlen(given) >= 4 && strstr(known, given);
    if (!is_part && !text_is_near(given, known))
        return;
    size_t distance = size_min(text_distance(given, known), 2);
    if (!*suggestion->name.text || distance < suggestion->distance) {
        suggestion->name = key_path("%s", known);
        suggestion->distance = distance;
    }
}

static bool fail_suggesting(const struct suggestion *suggestion, struct error *error) {
    if (*suggestion->name.text)
        error_set_hint(error, "did you mean \"%s\"?", suggestion->name.text);
    return false;
}

const char *key_choice_at(const struct key *key, size_t index) {
    return key->choices ? key->choices[index] : key->choice_at(index);
}

static bool read_choice(const json_t *value, const struct key *key, int *out, struct error *error) {
    const char *given = json_string_value(value);
    struct suggestion suggestion = {.given = given};
    char expected[512] = "one of";
    const char *choice;
    for (size_t i = 0; (choice = key_choice_at(key, i)); i++) {
        if (given && strcmp(given, choice) == 0) {
            *out = (int)i;
            return true;
        }
        if (given)
            consider(&suggestion, choice);
        text_append(expected, sizeof expected, "%s \"%s\"", i ? "," : "", choice);
    }
    fail_expected(value, expected, error);
    return fail_suggesting(&suggestion, error);
}

static bool read_json(json_t *value, const struct key *key, json_t **out, struct error *error) {
    if (key->type == KEY_OBJECT && !json_is_object(value))
        return fail_expected(value, "an object", error);
    if (key->type == KEY_LIST) {
        double count = (double)json_array_size(value);
        if (!json_is_array(value))
            return fail_expected(value, "a list", error);
        if (count < key->min || count > key->max)
            return fail(error, ERROR_BAD_SPEC, "has %.0f items; expected %.0f to %.0f", count,
                        key->min, key->max);
    }
    *out = value;
    return true;
}

static bool read_value(json_t *value, const struct key *key, void *out, struct error *error) {
    switch (key->type) {
    case KEY_BOOL:
        *(bool *)out = json_is_true(value);
        return json_is_boolean(value) || fail_expected(value, "true or false", error);
    case KEY_INT:
        return read_int(value, key, out, error);
    case KEY_SIZE:
        return read_size(value, key, out, error);
    case KEY_NUMBER:
        return read_number(value, key, false, out, error);
    case KEY_TEXT:
        return read_text(value, key, out, error);
    case KEY_NAME:
        return read_name(value, out, error);
    case KEY_CHOICE:
        return read_choice(value, key, out, error);
    case KEY_PAIR:
        return read_pair(value, key, out, error);
    case KEY_SHAPE:
        return read_shape(value, key, out, error);
    default:
        return read_json(value, key, out, error);
    }
}

bool keys_read_value(json_t *value, const char *path, const struct key *key, void *out,
                     struct error *error) {
    return read_value(value, key, out, error) || fail_at(error, path, "");
}

/* The value under `name`. A null is taken out, so that it does not reach the resolved spec. */
static json_t *member(json_t *object, const char *name) {
    if (json_is_null(json_object_get(object, name)))
        json_object_del(object, name);
    return json_object_get(object, name);
}

static bool fail_missing(const char *path, const char *name, const struct key *key,
                         struct error *error) {
    error_set_key(error, path, name, "is required");
    return fail_hint(error, "%s: %s", name, key->help);
}

struct key duration_amount_key(const struct key *key, enum duration_unit unit) {
    return (struct key){.type = unit <= DURATION_EXAMPLES ? KEY_SIZE : KEY_NUMBER,
                        .max = unit == DURATION_PERCENT ? 1 : 1e15,
                        .positive = key->positive};
}

static bool read_duration(json_t *object, const char *path, const struct key *key,
                          struct duration *out, struct error *error) {
    struct duration found = {DURATION_ABSENT};
    for (enum duration_unit unit = DURATION_STEPS; unit <= DURATION_PERCENT; unit++) {
        struct key_path name = key_path("%s%s", key->name, duration_ending(unit));
        const json_t *value = member(object, name.text);
        if (!value)
            continue;
        if (found.unit != DURATION_ABSENT)
            return fail_key(error, path, name.text, "%s%s is given too; keep one of them",
                            key->name, duration_ending(found.unit));
        const struct key range = duration_amount_key(key, unit);
        if (!read_number(value, &range, range.type == KEY_SIZE, &found.amount, error))
            return fail_at(error, path, name.text);
        found.unit = unit;
    }
    if (found.unit != DURATION_ABSENT)
        *out = found;
    else if (key->required)
        return fail_missing(path, key_path("%s_steps", key->name).text, key, error);
    return true;
}

bool keys_read_one(json_t *object, const char *path, const struct key *key, void *settings,
                   struct error *error) {
    if (!json_is_object(object))
        return fail_expected(object, "an object", error) || fail_at(error, path, "");
    if (key->type == KEY_PICKED) {
        (void)member(object, key->name);
        return true;
    }
    void *out = (char *)settings + key->offset;
    if (key->type == KEY_DURATION)
        return read_duration(object, path, key, out, error);

    json_t *value = member(object, key->name);
    if (!value && key->fallback) {
        value = json_loads(key->fallback, JSON_DECODE_ANY, NULL);
        assert(value);
        json_object_set_new(object, key->name, value);
    }
    if (!value)
        return !key->required || fail_missing(path, key->name, key, error);
    return read_value(value, key, out, error) || fail_at(error, path, key->name);
}

static bool check_known(const char *name, const char *path, const struct key_set *sets,
                        size_t count, struct error *error) {
    struct suggestion suggestion = {.given = name};
    char names[sizeof error->message] = "";
    for (size_t i = 0; i < count; i++) {
        for (const struct key *key = sets[i].keys; key && key->name; key++) {
            bool endings = key->type == KEY_DURATION;
            enum duration_unit last = endings ? DURATION_PERCENT : DURATION_ABSENT;
            for (enum duration_unit unit = endings; unit <= last; unit++) {
                struct key_path known = key_path("%s%s", key->name, duration_ending(unit));
                if (strcmp(name, known.text) == 0)
                    return true;
                consider(&suggestion, known.text);
            }
            text_append(names, sizeof names, "%s%s%s", *names ? ", " : "", key->name,
                        endings ? "_*" : "");
        }
    }
    if (*suggestion.name.text)
        error_set_key(error, path, name, "unknown key; the nearest known one is \"%s\"",
                      suggestion.name.text);
    else
        error_set_key(error, path, name, "unknown key; the known ones are %s", names);
    error->is_refused_key = true;
    return fail_suggesting(&suggestion, error);
}

bool keys_read(json_t *object, const char *path, const struct key_set *sets, size_t count,
               struct error *error) {
    /* Unknown keys come first: a misspelt key explains a missing one, not the other way round. */
    const char *name;
    json_t *value;
    json_object_foreach(object, name, value) {
        if (!check_known(name, path, sets, count, error))
            return false;
    }
    for (size_t i = 0; i < count; i++)
        for (const struct key *key = sets[i].keys; key && key->name; key++)
            if (!keys_read_one(object, path, key, sets[i].settings, error))
                return false;
    return true;
}

bool keys_read_type(json_t *value, const char *path, const struct key *type_key, int *index,
                    struct error *error) {
    return json_is_object(value) ? keys_read_one(value, path, type_key, index, error)
                                 : keys_read_value(value, path, type_key, index, error);
}

bool keys_read_options(json_t *value, const char *path, const struct key_set *sets, size_t count,
                       struct error *error) {
    json_t *object = json_is_object(value) ? json_incref(value) : json_pack("{s:O}", "type", value);
    bool ok = keys_read(object, path, sets, count, error);
    json_decref(object);
    return ok;
}

bool keys_check_name(const char *name, const char *path, struct error *error) {
    json_t *value = json_text(name);
    bool ok = keys_read_value(value, path, &(struct key){.type = KEY_NAME}, &name, error);
    json_decref(value);
    return ok;
}
