/* Specs made from other specs. Each function returns a new reference and shares nothing with its
 * arguments. */
#pragma once

#include <jansson.h>

/* The sections that a stage may patch; ends with NULL. */
extern const char *const patched_sections[];

/* A JSON merge patch (RFC 7396), in which a duration also replaces its other endings, and a bare
 * name stands for an object with that `type`. */
json_t *patch_apply(const json_t *base, const json_t *patch);

/* The patch that turns the object `before` into the object `after`. */
json_t *patch_between(const json_t *before, const json_t *after);

/* An evaluation's spec, without stages, with all that it leaves out taken from the spec `stored` in
 * a checkpoint of stage `stage`. `stored` may be NULL. */
json_t *patch_complete(const json_t *given, const json_t *stored, size_t stage);
