/* Layers, losses, metrics and data that a program adds to the built-in ones. A spec names them in
 * the same way. They win over built-in ones, so a later release cannot take a program's name. */
#pragma once

#include <jansson.h>

enum extension_kind {
    EXTENSION_LAYER,  /* struct layer_type */
    EXTENSION_LOSS,   /* struct loss_type */
    EXTENSION_METRIC, /* struct metric_type */
    EXTENSION_FORMAT, /* struct format */
};

/* A list; NULL is the empty one. */
struct extension {
    enum extension_kind kind;
    const char *name;
    const void *type;
    struct extension *next;
};

/* The type that `value` names, as a string or under `key`, or NULL. */
const void *extension_find(const struct extension *list, enum extension_kind kind,
                           const json_t *value, const char *key);
