/* JSON Schema (draft 2020-12) from key tables, so that it says what the readers do. A module that
 * owns tables describes them next to its reader, and spec/spec_schema.c gathers the parts.
 *
 * Every function that returns a schema returns a new reference, and takes the schemas that it is
 * given. The `object` of a refinement is borrowed. */
#pragma once

#include "base/keys.h"

/* An object with the keys of these tables and no others. A table may be NULL. */
json_t *schema_object(const struct key *const *tables, size_t count);
#define SCHEMA_OBJECT(...)                                                                         \
    schema_object((const struct key *[]){__VA_ARGS__},                                             \
                  sizeof((const struct key *[]){__VA_ARGS__}) / sizeof(const struct key *))

/* What keys_read_value accepts. */
json_t *schema_value(const struct key *key);

/* One of the definitions in spec_schema. */
json_t *schema_ref(const char *name);
json_t *schema_type(const char *type);
json_t *schema_either(json_t *first, json_t *second);
json_t *schema_list(json_t *item, size_t least, size_t most);
json_t *schema_map(json_t *value, size_t most);
/* The same where the names are those of KEY_NAME. */
json_t *schema_named(json_t *value, size_t most);

/* These say what a table leaves to its caller: the value of a key, or the items of its list. They
 * do nothing to an object that lacks the key. */
void schema_refine(json_t *object, const char *name, json_t *value);
void schema_refine_items(json_t *object, const char *name, json_t *item);
/* The same for a key that has no help text in its table. It cannot be null. */
void schema_add(json_t *object, const char *name, const char *help, json_t *value);
void schema_set_default(json_t *object, const char *name, json_t *value);

/* One object for each choice of `type_key`, from `variant`. The key is required unless it is the
 * default, or there is none and it is not `required`. */
json_t *schema_variants(const struct key *type_key, json_t *(*variant)(size_t index));
/* The same, or a bare name: what keys_read_type accepts. */
json_t *schema_name_or_variants(const struct key *type_key, json_t *(*variant)(size_t index));

/* A merge patch for what `schema`, which is borrowed, describes. Outside lists, which a patch
 * replaces whole, a reference to NAME becomes one to NAMEPatch. */
json_t *schema_patch(const json_t *schema);
