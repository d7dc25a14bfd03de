/* Bare weights from another trainer, matched one to one to a model by `layout` and `rename`. */
#pragma once

#include "engine/engine.h"
#include "params/weight_naming.h"

struct weight_match;

/* Matches every weight of a built engine to one tensor of the file, and every tensor to a weight.
 * Reads no values. Borrows its arguments. `path` is the spec's section, such as "checkpoints". An
 * unstated layout is that of weight_names_layout.
 *
 * A file that does not fit is ERROR_CONFLICT. Rules that cannot be applied, and a model that cannot
 * take the layout, are ERROR_BAD_SPEC. */
struct weight_match *weight_match_new(const struct safetensors *file,
                                      const struct weight_naming *naming, const char *path,
                                      struct engine *engine, json_t *warnings, struct error *error);
void weight_match_free(struct weight_match *match);

/* The scratch memory of weight_match_load. */
size_t weight_match_memory_bytes(const struct weight_match *match);

/* {"layout", "weights": [{"name", "shape", "from", "from_shape"}], "ignored": [names]}. A new
 * reference. */
json_t *weight_match_describe(const struct weight_match *match);

/* Verifies the file, and sets all the weights of the started engine. A NaN or an infinity is
 * ERROR_DIVERGED, and errors in reading keep their codes. */
bool weight_match_load(const struct weight_match *match, struct error *error);
