/* Paths into JSON, such as model.layers[2].units. A list's index is `[2]` or `.2`. */
#pragma once

#include <jansson.h>

#include "base/error.h"

bool json_path_is_valid(const char *path);

/* What is at a path through objects, or NULL. */
const json_t *json_path_get(const json_t *root, const char *path);

/* Puts `value`, which it takes, at a valid path. The index after a list's last appends. Missing
 * objects and lists are made, also on failure. */
bool json_path_set(json_t *root, const char *path, json_t *value, struct error *error);

/* Orders paths part by part, however their indices are spelled. A path comes before those that lead
 * inside it. */
int json_path_compare(const char *a, const char *b);

/* Whether the two are the same, or one leads inside the other. */
bool json_paths_overlap(const char *a, const char *b);
