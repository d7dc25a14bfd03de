/* A model of any engine behind a frozen text encoder. The encoder is a network that is never
 * trained. Its outputs join the table's numbers, and the model sees nothing else of the text. */
#pragma once

#include "engine/engine.h"

/* The keys that such a model has besides its engine's own. */
extern const struct key encoded_keys[];
void encoded_add_schema(json_t *model);

/* For a spec whose model has an `encoder`. */
struct engine *encoded_model_new(const struct engine_spec *spec, struct error *error);

/* The inputs of the model: the table's numbers, and then `width` more. */
static inline struct field encoded_inputs(const struct field *fields, size_t width) {
    struct field inputs = fields[FIELD_NUMBERS];
    inputs.name = field_name(FIELD_INPUTS);
    inputs.shape.dims[0] += width;
    return inputs;
}
