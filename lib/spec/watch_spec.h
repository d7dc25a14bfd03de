/* The spec's `checkpoints` section: where another trainer's checkpoints appear, and how they are
 * read. */
#pragma once

#include "params/weight_naming.h"

/* Pointers are NULL where a key is left out. Strings borrow from the JSON. */
struct watch_spec {
    const char *path, *done_file;
    struct pattern *match;
    struct weight_naming naming;
};

/* Reads the section of `spec`, which has one, into a zeroed `watch`. */
bool watch_spec_read(struct watch_spec *watch, json_t *spec, struct error *error);
void watch_spec_done(struct watch_spec *watch);

/* The JSON Schema of the section; see base/schema.h. */
json_t *watch_spec_schema(void);
