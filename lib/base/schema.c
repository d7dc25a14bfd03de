/* JSON Schema from key tables. It mirrors the readers in keys.c. Any thread. */
#include "base/schema.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "base/json.h"
#include "base/shape.h"

static json_t *json_bound(double value) {
    bool whole = value == floor(value) && fabs(value) < 0x1p63;
    return whole ? json_integer((json_int_t)value) : json_real(value);
}

json_t *schema_ref(const char *name) {
    return json_pack("{s:s+}", "$ref", "#/$defs/", name);
}

json_t *schema_type(const char *type) {
    return json_pack("{s:s}", "type", type);
}

json_t *schema_either(json_t *first, json_t *second) {
    return json_pack("{s:[oo]}", "anyOf", first, second);
}

json_t *schema_list(json_t *item, size_t least, size_t most) {
    return json_pack("{s:s, s:o*, s:o, s:o}", "type", "array", "items", item, "minItems",
                     json_size(least), "maxItems", json_size(most));
}

json_t *schema_map(json_t *value, size_t most) {
    return json_pack("{s:s, s:o, s:o*}", "type", "object", "additionalProperties", value,
                     "maxProperties", most < SIZE_MAX ? json_size(most) : NULL);
}

static json_t *schema_name(void) {
    return json_pack("{s:s, s:s}", "type", "string", "pattern",
                     key_path("^[A-Za-z0-9_-]{1,%d}$", NAME_MAX_BYTES).text);
}

json_t *schema_named(json_t *value, size_t most) {
    json_t *map = schema_map(value, most);
    json_object_set_new(map, "propertyNames", schema_name());
    return map;
}

static json_t *schema_number(const struct key *key, const char *type) {
    return json_pack("{s:s, s:o, s:o}", "type", type,
                     key->positive && key->min <= 0 ? "exclusiveMinimum" : "minimum",
                     json_bound(key->min), "maximum", json_bound(key->max));
}

static json_t *list_choices(const struct key *key) {
    json_t *names = json_array();
    for (size_t i = 0; key_choice_at(key, i); i++)
        json_array_append_new(names, json_string(key_choice_at(key, i)));
    return names;
}

json_t *schema_value(const struct key *key) {
    switch (key->type) {
    case KEY_BOOL:
        return schema_type("boolean");
    case KEY_INT:
    case KEY_SIZE:
        return schema_number(key, "integer");
    case KEY_NUMBER:
        return schema_number(key, "number");
    case KEY_TEXT:
        return json_pack("{s:s, s:i, s:o}", "type", "string", "minLength", 1, "maxLength",
                         json_bound(key->max));
    case KEY_NAME:
        return schema_name();
    case KEY_CHOICE:
        return json_pack("{s:o}", "enum", list_choices(key));
    case KEY_PAIR:
        return schema_either(schema_number(key, "integer"),
                             schema_list(schema_number(key, "integer"), 2, 2));
    case KEY_SHAPE:
        return schema_list(schema_number(key, "integer"), 1, RANK_MAX - 1);
    case KEY_OBJECT:
        return schema_type("object");
    case KEY_LIST:
        return schema_list(NULL, (size_t)key->min, (size_t)key->max);
    default:
        return json_object();
    }
}

/* Takes `value`. */
static void append_once(json_t *list, json_t *value) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (json_equal(json_array_get(list, i), value)) {
            json_decref(value);
            return;
        }
    }
    json_array_append_new(list, value);
}

static void allow_null(json_t *schema) {
    json_t *type = json_object_get(schema, "type"), *ref = json_object_get(schema, "$ref");
    if (ref) {
        json_object_set_new(schema, "anyOf", json_pack("[{s:O}]", "$ref", ref));
        json_object_del(schema, "$ref");
    }
    if (json_is_string(type))
        json_object_set_new(schema, "type", json_pack("[Os]", type, "null"));
    else if (json_object_get(schema, "enum"))
        append_once(json_object_get(schema, "enum"), json_null());
    else if (json_object_get(schema, "anyOf"))
        append_once(json_object_get(schema, "anyOf"), schema_type("null"));
}

static json_t *property(const json_t *object, const char *name) {
    return json_object_get(json_object_get(object, "properties"), name);
}

static bool is_required(const json_t *object, const char *name) {
    const json_t *required = json_object_get(object, "required");
    for (size_t i = 0; i < json_array_size(required); i++)
        if (strcmp(json_string_value(json_array_get(required, i)), name) == 0)
            return true;
    return false;
}

/* The list under `name`, which it makes where there is none. */
static json_t *list_in(json_t *object, const char *name) {
    if (!json_object_get(object, name))
        json_object_set_new(object, name, json_array());
    return json_object_get(object, name);
}

void schema_add(json_t *object, const char *name, const char *help, json_t *value) {
    json_t *described = json_pack("{s:s*}", "description", help);
    json_object_update_new(described, value);
    json_object_set_new(json_object_get(object, "properties"), name, described);
}

void schema_set_default(json_t *object, const char *name, json_t *value) {
    json_object_set_new(property(object, name), "default", value);
}

static void add_key(json_t *object, const struct key *key, json_t *value) {
    if (key->required)
        json_array_append_new(list_in(object, "required"), json_string(key->name));
    else
        allow_null(value);
    schema_add(object, key->name, key->help, value);
    if (key->fallback)
        schema_set_default(object, key->name, json_loads(key->fallback, JSON_DECODE_ANY, NULL));
}

/* Four keys, of which at most one is given, or exactly one where the duration is required. */
static void add_duration(json_t *object, const struct key *key) {
    static const char *const units[] = {"", "in steps", "in examples", "in epochs",
                                        "as a fraction from 0 to 1"};
    json_t *ways = json_array(), *none = json_object();
    for (enum duration_unit unit = DURATION_STEPS; unit <= DURATION_PERCENT; unit++) {
        const struct key_path name = key_path("%s%s", key->name, duration_ending(unit));
        const struct key_path help = key_path("%s, %s", key->help, units[unit]);
        struct key amount = duration_amount_key(key, unit);
        amount.name = name.text;
        amount.help = help.text;
        add_key(object, &amount, schema_value(&amount));
        json_array_append_new(ways, json_pack("{s:[s], s:{s:o}}", "required", name.text,
                                              "properties", name.text, schema_type("number")));
        json_object_set_new(none, name.text, schema_type("null"));
    }
    if (!key->required)
        json_array_append_new(ways, json_pack("{s:O}", "properties", none));
    json_decref(none);
    json_array_append_new(list_in(object, "allOf"), json_pack("{s:o}", "oneOf", ways));
}

json_t *schema_object(const struct key *const *tables, size_t count) {
    json_t *object =
        json_pack("{s:s, s:{}, s:b}", "type", "object", "properties", "additionalProperties", 0);
    for (size_t i = 0; i < count; i++) {
        for (const struct key *key = tables[i]; key && key->name; key++) {
            if (key->type == KEY_DURATION)
                add_duration(object, key);
            else
                add_key(object, key, schema_value(key));
        }
    }
    return object;
}

void schema_refine(json_t *object, const char *name, json_t *value) {
    json_t *old = property(object, name);
    if (!is_required(object, name))
        allow_null(value);
    json_object_del(old, "type");
    json_object_update_new(old, value);
}

void schema_refine_items(json_t *object, const char *name, json_t *item) {
    json_object_set_new(property(object, name), "items", item);
}

json_t *schema_variants(const struct key *type_key, json_t *(*variant)(size_t index)) {
    json_t *variants = json_array();
    const char *name;
    for (size_t i = 0; (name = key_choice_at(type_key, i)); i++) {
        struct key key = {type_key->name, .help = type_key->help, .required = type_key->required};
        if (type_key->fallback)
            key.required = strcmp(type_key->fallback, key_path("\"%s\"", name).text) != 0;
        json_t *object = json_pack("{s:s}", "title", name);
        json_object_update_new(object, variant(i));
        add_key(object, &key, json_pack("{s:[s]}", "enum", name));
        json_array_append_new(variants, object);
    }
    return json_pack("{s:o}", "anyOf", variants);
}

json_t *schema_name_or_variants(const struct key *type_key, json_t *(*variant)(size_t index)) {
    json_t *schema = schema_variants(type_key, variant);
    json_array_insert_new(json_object_get(schema, "anyOf"), 0, schema_value(type_key));
    return schema;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as our own schemas */
static void loosen(json_t *schema) {
    const char *name, *ref = json_string_value(json_object_get(schema, "$ref"));
    if (ref)
        json_object_set_new(schema, "$ref", json_sprintf("%sPatch", ref));
    json_object_del(schema, "required");
    json_object_del(schema, "default");
    json_object_del(schema, "allOf");
    json_t *part, *others = json_object_get(schema, "additionalProperties");
    json_object_foreach(json_object_get(schema, "properties"), name, part) {
        loosen(part);
        allow_null(part);
    }
    size_t i;
    json_array_foreach(json_object_get(schema, "anyOf"), i, part) {
        loosen(part);
    }
    if (json_is_object(others)) {
        loosen(others);
        allow_null(others);
    } else if (others) {
        /* A patch that changes a type removes the keys of the old one. */
        json_object_set_new(schema, "additionalProperties", schema_type("null"));
    }
}

json_t *schema_patch(const json_t *schema) {
    json_t *patch = json_deep_copy(schema);
    loosen(patch);
    return patch;
}
