/* The keys `layout` and `rename`, which say how to take the tensors of another tool's file for a
 * model's weights. `trainer.init_from` and `checkpoints` both have them. */
#pragma once

#include "base/keys.h"
#include "params/pattern.h"

enum naming_layout {
    NAMING_UNSTATED,
    NAMING_FLAX,
    NAMING_PYTORCH,
};

struct weight_naming {
    enum naming_layout layout;
    struct renames renames;
};

/* For keys_read, which only accepts them and needs no settings: {weight_naming_keys, NULL}. */
extern const struct key weight_naming_keys[];

/* Reads both keys of `object`, found at `path` in the spec, into a zeroed `naming`. That borrows
 * from the object, and needs weight_naming_done even if this fails. */
bool weight_naming_read(struct weight_naming *naming, json_t *object, const char *path,
                        struct error *error);
void weight_naming_done(struct weight_naming *naming);

/* Adds both keys to the JSON Schema of their object; see base/schema.h. */
void weight_naming_add_schema(json_t *object);

/* As the spec spells it; NULL for NAMING_UNSTATED. */
const char *naming_layout_name(enum naming_layout layout);
