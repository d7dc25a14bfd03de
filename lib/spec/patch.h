/* Derives specs from other specs by patching. A result is a new reference, and shares nothing with
 * the arguments. */
#pragma once

#include <jansson.h>

/* The sections that a stage may patch; ends with NULL. */
extern const char *const patched_sections[];

/* Applies a JSON merge patch (RFC 7396), with two additions: a duration also replaces the same
 * duration in other units, and a bare name stands for an object with that `type`. */
json_t *patch_apply(const json_t *base, const json_t *patch);

/* The patch that turns the object `before` into the object `after`. */
json_t *patch_between(const json_t *before, const json_t *after);

/* Takes every key that is null out of a spec, so that no reader can mistake it for one that is
 * given. Those in a stage's patches stay, since they remove a key. */
void patch_drop_nulls(json_t *spec);

/* Completes an evaluation's spec. The result has no stages, and takes all that `given` leaves out
 * from the spec `stored` in a checkpoint of stage `stage`. `stored` may be NULL. */
json_t *patch_complete(const json_t *given, const json_t *stored, size_t stage);
